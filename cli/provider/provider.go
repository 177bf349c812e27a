// Package provider declares how a model gets its machines.
package provider

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
)

// Machine is a Linux host that runs systemd.
type Machine struct {
	// ID is the machine's number in its model, as text.
	ID       string     `json:"id"`
	Hostname string     `json:"hostname"`
	Address  netip.Addr `json:"address"`
	Running  bool       `json:"running"`
	// Login is set for a machine that is reached by SSH, as ssh:[USER@]HOST[:PORT].
	Login string `json:"login,omitempty"`
}

// Request asks for one new local machine.
type Request struct {
	ID       string `json:"id"`
	Hostname string `json:"hostname"`
}

// Command is a program to run as root on a machine. No shell sees Args.
// A nil stream is empty or discarded.
type Command struct {
	Args   []string
	Stdin  io.Reader
	Stdout io.Writer
	Stderr io.Writer
}

// ExitError reports that a Command ran and exited with a status other than 0.
type ExitError struct{ Code int }

func (e *ExitError) Error() string { return fmt.Sprintf("exit status %d", e.Code) }

// Provider enters and removes the machines of one model. Its methods are safe
// for concurrent use, also from several processes.
type Provider interface {
	// Machines lists the model's machines, stopped ones included.
	Machines(ctx context.Context) ([]Machine, error)
	// Exec runs cmd on a machine.
	Exec(ctx context.Context, id string, cmd Command) error
	// Attach runs a program as root on a machine, with a terminal that is joined to
	// the operator's. in and out must be that terminal.
	Attach(ctx context.Context, id string, args []string, in, out *os.File) error
	// Remove deletes a machine with its disk. A missing machine is no error.
	Remove(ctx context.Context, id string) error
	// Destroy removes all that the provider made for the model, also after a
	// step that failed or was interrupted. It is safe to repeat.
	Destroy(ctx context.Context) error
}
