package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"coven/cli/provider"
	"coven/cli/provider/local"
	"coven/cli/provider/remote"
	"coven/shared/host"
)

// LocalProvider is the name of the provider that makes machines on this host.
const LocalProvider = "local"

// Fleet is all of a model's machines, wherever each came from.
type Fleet struct {
	Local  *local.Provider
	Remote *remote.Provider
}

func (f Fleet) of(id string) provider.Provider {
	if f.Remote.Has(id) {
		return f.Remote
	}
	return f.Local
}

// Machines lists them in the order of their numbers.
func (f Fleet) Machines(ctx context.Context) ([]provider.Machine, error) {
	near, nearErr := f.Local.Machines(ctx)
	far, farErr := f.Remote.Machines(ctx)
	return slices.SortedFunc(slices.Values(append(near, far...)), func(a, b provider.Machine) int {
		return cmp.Or(cmp.Compare(len(a.ID), len(b.ID)), cmp.Compare(a.ID, b.ID))
	}), errors.Join(nearErr, farErr)
}

// Exec runs cmd on a machine.
func (f Fleet) Exec(ctx context.Context, id string, cmd provider.Command) error {
	return f.of(id).Exec(ctx, id, cmd)
}

// Attach runs a program on a machine, with the operator's terminal.
func (f Fleet) Attach(ctx context.Context, id string, args []string, in, out *os.File) error {
	return f.of(id).Attach(ctx, id, args, in, out)
}

// Remove deletes a machine, or cleans a host of the operator's.
func (f Fleet) Remove(ctx context.Context, id string) error { return f.of(id).Remove(ctx, id) }

// Start boots a machine that is off.
func (f Fleet) Start(ctx context.Context, id string) error {
	if f.Remote.Has(id) {
		return f.Remote.Start(ctx, id)
	}
	return f.Local.Start(ctx, id)
}

// halt stops a master that a restore replaces.
func (f Fleet) halt(ctx context.Context, id string) error {
	if f.Remote.Has(id) {
		return f.Remote.Halt(ctx, id)
	}
	return f.Local.Kill(ctx, id)
}

// CheckLocal refuses a machine whose power and network Coven does not control.
func (m *Model) CheckLocal(id string) error {
	if m.Machines.Remote.Has(id) {
		return fmt.Errorf("machine %s is not a local one; use its own console, or %q", id, m.command("exec --machine "+id+" -- systemctl reboot"))
	}
	return nil
}

// Provider names where the model's new machines come from.
func (m *Model) Provider() string { return cmp.Or(m.provider, LocalProvider) }

func (m *Model) isLocal() bool { return m.Provider() == LocalProvider }

// elevate gets sudo ready if the model's machines are local.
func (m *Model) elevate(ctx context.Context) (release func(), err error) {
	if !m.isLocal() {
		return func() {}, nil
	}
	return local.Elevate(ctx)
}

// Enter runs f with all at hand that work inside the machines needs.
func (m *Model) Enter(ctx context.Context, f func() error) error {
	release, err := m.elevate(ctx)
	if err != nil {
		return err
	}
	defer release()
	return f()
}

// Remote reports whether the model was taken over without its machines.
func (m *Model) Remote() bool {
	// A folder that cannot be read is treated as one that may have machines.
	s, _ := host.Load[state](m.path(stateFile))
	return s.Remote
}

// CheckMachines refuses work on machines that the folder cannot reach.
func (m *Model) CheckMachines() error {
	if m.state.Remote {
		return fmt.Errorf("model %s was taken over without its machines, so this folder cannot make, enter or stop one; take it over with --hosts, or on the host of local ones with --machines", m.Name)
	}
	return nil
}

// hostAddress is where this host serves the model's balancer.
func (m *Model) hostAddress() (netip.Addr, error) {
	if m.state.Remote || !m.isLocal() {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1}), nil
	}
	return m.Machines.Local.Gateway()
}
