// Package provider declares how a model gets, enters and removes its machines.
// Packages local and remote implement it, and package fleet opens the right one.
package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"coven/cli/progress"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/spec"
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

// PowerKnown reports whether Running was observed. A machine that is only logged in to is assumed to run.
func (m Machine) PowerKnown() bool { return m.Login == "" }

// Find returns the machine of that number.
func Find(machines []Machine, id string) (Machine, bool) {
	i := slices.IndexFunc(machines, func(m Machine) bool { return m.ID == id })
	if i < 0 {
		return Machine{}, false
	}
	return machines[i], true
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

var (
	// ErrUnreachable marks a failure of the network, as against a refusal.
	ErrUnreachable = errors.New("out of reach")
	// ErrRefused opens the list of what is wrong with the machines of a batch.
	ErrRefused = errors.New("these machines cannot be used as they are, so none was changed")
)

// Action is a change to a machine's power or network.
type Action string

// The actions. A provider refuses those that it cannot do.
const (
	Start   Action = "start"
	Stop    Action = "stop"
	Kill    Action = "kill"
	Isolate Action = "isolate"
	Heal    Action = "heal"
	// Retire stops a master that a restore replaces, with its pods, and keeps its disk.
	Retire Action = "retire"
)

// Traits are the numbers and abilities in which providers differ.
type Traits struct {
	// MastersTimeout is how long an observation waits for the masters before it asks
	// other units. CallTimeout is how long it waits in all.
	MastersTimeout, CallTimeout time.Duration
	// CheapCopies is set if copying a file to a machine costs no more than its checksum.
	CheapCopies bool
	// KeepsConstraints is set if Configure stores the constraints for later machines.
	KeepsConstraints bool
	// Tunnel reaches the machines' ports. It is nil if they can be dialled directly.
	Tunnel func(ctx context.Context, to netip.AddrPort) (net.Conn, error)
}

// Base is what new machines are made from.
type Base struct {
	Payload *payload.Payload
	// Image is the machine image, for a provider that boots one of Coven's.
	Image string
}

// PayloadFunc finds or builds a payload.
type PayloadFunc func(context.Context) (*payload.Payload, error)

// Executor runs commands on a model's machines.
type Executor interface {
	// Exec runs cmd on a machine.
	Exec(ctx context.Context, id string, cmd Command) error
}

// Provider covers the whole life of one model's machines, in the order of its methods.
// They are safe for concurrent use, also from several processes.
type Provider interface {
	Traits() Traits
	// CheckHost checks that the operator's computer can run the machines, and writes each fault to report.
	CheckHost(ctx context.Context, report io.Writer) error
	// Elevate gets the privileges that the later methods need, and keeps them until release is called.
	Elevate(ctx context.Context) (release func(), err error)
	// Build gets the payload, and meanwhile builds whatever else machines are made from.
	Build(ctx context.Context, get PayloadFunc, progress progress.Reporter) (Base, error)
	// SetUp makes what the machines share, such as their network. It is safe to repeat.
	SetUp(ctx context.Context, base Base, cluster spec.Cluster) error
	// Subnets lists those of a network that SetUp has made, IPv4 first. The machines get no virtual address of the spec from them.
	Subnets() []netip.Prefix
	// Configure stores how machines are reached, and their sizes by application.
	Configure(source Source, constraints map[string]Constraints) error
	// Provision makes or claims the machines of a batch. With ErrRefused it has changed none.
	Provision(ctx context.Context, b Batch) (map[ledger.Unit]Provisioned, error)
	// SupplyCeph puts Ceph's packages in reach of the machines.
	SupplyCeph(ctx context.Context, progress progress.Reporter) error
	// SupplyIPv6 gives the machines IPv6 addresses if their network is the provider's own, for a cluster that gains that family.
	SupplyIPv6(ctx context.Context, cluster spec.Cluster) error

	// Machines lists the model's machines, stopped ones included.
	Machines(ctx context.Context) ([]Machine, error)
	Executor
	// Attach runs a program as root on a machine, with a terminal that is joined to
	// the operator's. in and out must be that terminal.
	Attach(ctx context.Context, id string, args []string, in, out *os.File) error
	// Gateway is the address of the operator's computer at which the API balancer listens.
	Gateway() (netip.Addr, error)
	// Remedy says what to try when no unit answers.
	Remedy(l ledger.Ledger) string
	// Act changes a machine's power or network.
	Act(ctx context.Context, id string, action Action) error

	// Remove deletes a machine with its disk, or cleans a host. A missing machine is no error.
	Remove(ctx context.Context, id string) error
	// Destroy removes all that the provider made for the model, also after a
	// step that failed or was interrupted. It is safe to repeat.
	Destroy(ctx context.Context) error
}

// Each works on several machines side by side, at most limit at a time. A failure
// does not stop the others. The errors are in the order of the items.
func Each[T any](limit int, items []T, f func(i int, item T) error) []error {
	errs := make([]error, len(items))
	var g errgroup.Group
	g.SetLimit(limit)
	for i, item := range items {
		g.Go(func() error { errs[i] = f(i, item); return nil })
	}
	_ = g.Wait() // The errors are in errs.
	return errs
}

// CompareIDs orders machines by their numbers.
func CompareIDs(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }
