// Package access works inside a model's machines for the operator: it runs a
// command on many of them, and copies files to and from them.
package access

import (
	"context"
	"io"
	"strings"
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
