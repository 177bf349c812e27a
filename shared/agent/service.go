package agent

import (
	"context"
	"fmt"
	"strings"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
)

// Systemd is what an agent needs of host.Systemd.
type Systemd interface {
	taskRunner
	State(ctx context.Context, name string) (host.UnitState, error)
	Reload(ctx context.Context) error
	Start(ctx context.Context, name string) error
	Restart(ctx context.Context, name string) error
	Stop(ctx context.Context, name string) error
	Kill(ctx context.Context, name string) error
}

// Services installs and runs systemd services.
type Services struct {
	// Role is that of the agent, whose own service starts the others.
	Role    catalog.Role
	Systemd Systemd
}

// Install puts a service's unit in place and has it start at boot. It returns
// the service's state.
func (ss *Services) Install(ctx context.Context, p *phase.Pass, s host.Service) (host.UnitState, error) {
	state, err := ss.Systemd.State(ctx, s.Name)
	if err != nil {
		return state, err
	}
	file := s.File()
	written, isNew := !file.Matches(), !host.Exists(file.Path)
	if err := p.Write(file); err != nil {
		return state, err
	}
	load := func() error {
		if err := host.Enable(s.Name); err != nil {
			return err
		}
		return ss.Systemd.Reload(ctx)
	}
	switch {
	case written && !p.DryRun:
		// systemd loads a new unit file when it is first asked about it, which saves a reload. The agent's
		// own unit still needs one: only a reload tells systemd that a target wants the unit.
		if now, err := ss.Systemd.State(ctx, s.Name); isNew && s.Name != ss.Role.Service() && state.Stale && err == nil && !now.Stale {
			return state, host.Enable(s.Name)
		}
		return state, load()
	case written:
	case !host.Enabled(s.Name):
		return state, p.Change("enable "+s.Name, load)
	case state.Stale:
		return state, p.Change("reload systemd for "+s.Name, load)
	}
	return state, nil
}

// Ensure has a service installed and running. It restarts the service when one
// of inputs differs from what the service started with, and at no other time.
// The service's Prepare command must stamp the same inputs.
func (ss *Services) Ensure(ctx context.Context, p *phase.Pass, s host.Service, inputs []string) error {
	state, err := ss.Install(ctx, p, s)
	if err != nil {
		return err
	}
	// A service that keeps exiting gets its new inputs from systemd's next try.
	if changed := host.ChangedInputs(s.Name, inputs, p.Read); changed != nil && (state.Active == "active" || p.DryRun && !host.Started(s.Name).IsZero()) {
		what := fmt.Sprintf("restart %s for a change in %s", s.Name, strings.Join(changed, ", "))
		return p.Restart(strings.TrimSuffix(s.Name, ".service"), what, func() error { return ss.Systemd.Restart(ctx, s.Name) })
	}
	switch {
	case state.Active == "active" || p.Planning:
		return nil
	case state.Sub == "auto-restart":
		return fmt.Errorf("%s exited, and systemd is starting it again: %s", s.Name, host.LastLogLine(ctx, s.Name))
	case state.Active == "activating" || state.Active == "deactivating":
		return phase.Waiting("%s is %s", s.Name, state.Active)
	}
	return p.Change("start "+s.Name, func() error { return ss.Systemd.Start(ctx, s.Name) })
}

// Stop stops a unit, unless it is inactive already.
func (ss *Services) Stop(ctx context.Context, p *phase.Pass, name string) error {
	if state, err := ss.Systemd.State(ctx, name); err != nil || state.Active == "inactive" {
		return err
	}
	return p.Change("stop "+name, func() error { return ss.Systemd.Stop(ctx, name) })
}

// Remove keeps a service from starting at boot, stops it, and deletes its unit file.
func (ss *Services) Remove(ctx context.Context, p *phase.Pass, name string) error {
	if err := p.Remove(host.WantsPath(name)); err != nil {
		return err
	}
	if err := ss.Stop(ctx, p, name); err != nil {
		return err
	}
	return p.Remove(host.UnitPath(name))
}
