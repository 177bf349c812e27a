// Package transfer runs Coven's own commands on a machine, and copies files and payloads to it.
package transfer

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"coven/cli/progress"
	"coven/cli/provider"
	"coven/shared/host"
	"coven/shared/install"
	"coven/shared/ledger"
)

// AtOnce bounds the machines that get files, or are otherwise worked on, at one time.
const AtOnce = 8

// StepTimeout bounds one command on a machine. A copy may take longer, as long as it moves.
const StepTimeout = 10 * time.Minute

// Machine is one of a model's machines.
type Machine struct {
	ID  string
	Via provider.Executor
	// CheapCopies skips the search for files that the machine has already.
	CheapCopies bool
}

// Run runs a program as root, and returns its output. An error holds what it last printed.
func (m Machine) Run(ctx context.Context, stdin io.Reader, args ...string) ([]byte, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	errStalled := fmt.Errorf("%s made no progress on machine %s for %s", args[0], m.ID, StepTimeout)
	stalled := time.AfterFunc(StepTimeout, func() { cancel(errStalled) })
	defer stalled.Stop()
	if stdin != nil {
		stdin = counted{stdin, func(int) { stalled.Reset(StepTimeout) }}
	}
	var stdout, stderr bytes.Buffer
	err := m.Via.Exec(ctx, m.ID, provider.Command{Args: args, Stdin: stdin, Stdout: &stdout, Stderr: &stderr})
	if _, ran := errors.AsType[*provider.ExitError](err); ran && stderr.Len() > 0 {
		err = errors.New(strings.TrimPrefix(host.LastLines(stderr.String(), 3), "ERROR "))
	} else if err != nil && errors.Is(context.Cause(ctx), errStalled) {
		err = errStalled
	}
	return stdout.Bytes(), err
}

// Ask runs a program that reads and prints JSON.
func Ask[Out, In any](ctx context.Context, m Machine, in In, args ...string) (out Out, err error) {
	data, err := json.Marshal(in)
	if err == nil {
		data, err = m.Run(ctx, bytes.NewReader(data), args...)
	}
	if err == nil {
		err = json.Unmarshal(data, &out)
	}
	return out, err
}

// Installer installs and replaces Coven's programs on the machine.
func (m Machine) Installer() install.Machine { return install.Machine{ID: m.ID, Run: m.Run} }

// counted reports the size of each read.
type counted struct {
	io.Reader
	read func(n int)
}

func (c counted) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.read(n)
	return n, err
}

// Meter shows a copy to the machine as the state of a unit.
func (m Machine) Meter(progress progress.Reporter, unit ledger.Unit) install.Meter {
	every := 5 * time.Second
	if progress.Live() {
		every = 250 * time.Millisecond
	}
	return func(r io.Reader, size int64) io.Reader {
		var sent int64
		shown := time.Now()
		return counted{r, func(n int) {
			if sent += int64(n); time.Since(shown) >= every {
				shown = time.Now()
				progress.Set(string(unit), fmt.Sprintf("copying to machine %s: %d of %d MiB", m.ID, min(sent, size)>>20, size>>20))
			}
		}}
	}
}
