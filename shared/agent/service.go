package agent

import (
	"context"
	"fmt"
	"strings"

	"coven/shared/agent/phase"
	"coven/shared/host"
)

// Install puts a service's unit in place and has it start at boot. It returns
// the service's state.
func (u *Unit) Install(ctx context.Context, p *phase.Pass, s host.Service) (host.UnitState, error) {
	state, err := u.Systemd.State(ctx, s.Name)
	if err != nil {
		return state, err
	}
	var what string
	switch file := s.File(); {
	case !file.Matches():
		what = "write " + file.Path
	case !host.Enabled(s.Name):
		what = "enable " + s.Name
	case state.Stale:
		what = "reload systemd for " + s.Name
	default:
		return state, nil
	}
	return state, p.Change(what, func() error {
		if file := s.File(); !file.Matches() {
			if err := file.Write(); err != nil {
				return err
			}
		}
		if err := host.Enable(s.Name); err != nil {
			return err
		}
		return u.Systemd.Reload(ctx)
	})
}

// Keep has a service installed and running. It restarts the service when one
// of inputs differs from what the service started with, and at no other time.
// The service's Prepare command must stamp the same inputs.
func (u *Unit) Keep(ctx context.Context, p *phase.Pass, s host.Service, inputs []string) error {
	state, err := u.Install(ctx, p, s)
	switch {
	case err != nil:
		return err
	case state.Sub == "auto-restart":
		return fmt.Errorf("%s exited, and systemd is starting it again: %s", s.Name, host.LastWords(ctx, s.Name))
	case state.Active == "activating" || state.Active == "deactivating":
		return phase.Waiting("%s is %s", s.Name, state.Active)
	case state.Active != "active":
		return p.Change("start "+s.Name, func() error { return u.Systemd.Start(ctx, s.Name) })
	}
	// A dry run has not written the inputs, so their files tell nothing.
	if changed := host.ChangedInputs(s.Name, inputs); changed != nil && !p.DryRun {
		what := fmt.Sprintf("restart %s for a change in %s", s.Name, strings.Join(changed, ", "))
		return p.Change(what, func() error { return u.Systemd.Restart(ctx, s.Name) })
	}
	return nil
}
