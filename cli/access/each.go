// Package access works inside a model's machines for the operator: it runs a
// command on many of them, and copies files to and from them.
package access

import (
	"context"
	"io"
	"strings"
	"sync"
	"time"

	"coven/cli/provider"
)

// parallel bounds the machines that run a command at one time.
const parallel = 32

// Outcome is how a command ended on one machine.
type Outcome struct {
	Stdout, Stderr string
	Started, Ended time.Time
	// Err is a *provider.ExitError if the command ran and failed.
	Err error
}

// RunOnEach runs a command on the machines side by side, and gives each all of
// stdin. A failure on one does not stop the others. The outcomes are in the order of ids.
func RunOnEach(ctx context.Context, machines provider.Executor, ids, args []string, stdin io.Reader) []Outcome {
	outcomes, input := make([]Outcome, len(ids)), newSharedInput(stdin)
	provider.Each(parallel, ids, func(i int, id string) error {
		var stdout, stderr strings.Builder
		started := time.Now()
		err := machines.Exec(ctx, id, provider.Command{Args: args, Stdin: &inputReader{input: input}, Stdout: &stdout, Stderr: &stderr})
		outcomes[i] = Outcome{stdout.String(), stderr.String(), started, time.Now(), err}
		return err
	})
	return outcomes
}

// sharedInput keeps what was read of source, so that several readers each get all
// of it. It cannot be read whole first, since a terminal or an inherited pipe may never end.
type sharedInput struct {
	source io.Reader
	// changed is signalled when a read of source has returned. Its lock guards the fields below.
	changed *sync.Cond
	reading bool
	data    []byte
	err     error
}

func newSharedInput(source io.Reader) *sharedInput {
	return &sharedInput{source: source, changed: sync.NewCond(new(sync.Mutex))}
}

// inputReader reads a sharedInput from its start.
type inputReader struct {
	input  *sharedInput
	offset int
}

func (r *inputReader) Read(p []byte) (int, error) {
	s := r.input
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	for r.offset == len(s.data) && len(p) > 0 {
		switch {
		case s.err != nil:
			return 0, s.err
		case s.reading:
			s.changed.Wait()
		default:
			s.reading = true
			s.changed.L.Unlock()
			n, err := s.source.Read(p)
			s.changed.L.Lock()
			s.reading, s.data, s.err = false, append(s.data, p[:n]...), err
			s.changed.Broadcast()
		}
	}
	n := copy(p, s.data[r.offset:])
	r.offset += n
	return n, nil
}
