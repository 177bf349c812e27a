package juju

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"time"

	"coven/cli/provider"
	"coven/test/juju/model"
)

// Deploy adds a bundle. Paths of charms and resources start from its folder.
// Like the other changes to the model, it does not wait for hooks.
func (m *Model) Deploy(bundlePath string) {
	m.t.Helper()
	m.operate(func() error { return m.state.Deploy(bundlePath, m.scratch) })
}

// AddUnit adds n units, first on the machines in to, and returns their names.
func (m *Model) AddUnit(app string, n int, to ...string) (units []string) {
	m.t.Helper()
	m.operate(func() (err error) {
		units, err = m.state.AddUnit(app, n, to...)
		return err
	})
	return units
}

// RemoveUnit removes a unit, with force without any of its own hooks. A machine
// that it leaves empty is deleted.
func (m *Model) RemoveUnit(unit string, force bool) {
	m.t.Helper()
	m.operate(func() error { return m.state.RemoveUnit(unit, force) })
}

// KeepMachines keeps, from now on, the machines that are left empty.
func (m *Model) KeepMachines() { m.change(func() { m.state.KeepMachines = true }) }

// RemoveApplication removes an application's units and relations together.
func (m *Model) RemoveApplication(app string) {
	m.t.Helper()
	m.operate(func() error { return m.state.RemoveApplication(app) })
}

// Destroy removes all applications at once, as destroy-model does.
func (m *Model) Destroy() { m.change(m.state.Destroy) }

// Configure sets options.
func (m *Model) Configure(app string, options map[string]string) {
	m.t.Helper()
	m.operate(func() error { return m.state.Configure(app, options) })
}

// AddSecret is add-secret and then grant-secret to an application. It returns the URI.
func (m *Model) AddSecret(app string, content map[string]string) (uri string) {
	m.t.Helper()
	m.operate(func() (err error) {
		uri, err = m.state.AddSecret(app, content)
		return err
	})
	return uri
}

// OfferPackages gives the machines an apt repository that local.BuildPackages made.
func (m *Model) OfferPackages(dir string) {
	m.t.Helper()
	m.must(m.machines.local.OfferPackages(m.t.Context(), dir))
}

// Integrate relates two applications, each given as app or app:endpoint.
func (m *Model) Integrate(a, b string) {
	m.t.Helper()
	m.operate(func() error { return m.state.Integrate(a, b) })
}

// RemoveRelation undoes Integrate.
func (m *Model) RemoveRelation(a, b string) {
	m.t.Helper()
	m.operate(func() error { return m.state.RemoveRelation(a, b) })
}

// Refresh gives an application another charm, or the same one again.
func (m *Model) Refresh(app, charmPath string) {
	m.t.Helper()
	c, err := model.ReadCharm(charmPath, m.scratch)
	m.must(err)
	m.operate(func() error { return m.state.Refresh(app, c) })
}

// AttachResource replaces a resource. The file is read when a unit asks for it.
func (m *Model) AttachResource(app, name, path string) {
	m.t.Helper()
	m.operate(func() error { return m.state.AttachResource(app, name, path) })
}

// Leader names an application's leader.
func (m *Model) Leader(app string) (unit string) {
	m.t.Helper()
	if m.read(func() { unit = m.state.Leader(app) }); unit == "" {
		m.t.Fatalf("juju: application %q has no leader", app)
	}
	return unit
}

// Elect moves leadership at once. If the old leader is in a hook, its
// leader-only writes fail, and the hook runs again.
func (m *Model) Elect(unit string) {
	m.t.Helper()
	m.operate(func() error { return m.state.Elect(unit) })
}

// OnHook adds a function to call after each run has exited and before its
// writes are committed; nil removes them all. f may call the model's methods,
// and is called for several units at once.
func (m *Model) OnHook(f func(h Hook)) {
	m.change(func() {
		if f == nil {
			m.observers = nil
		} else {
			m.observers = append(m.observers, f)
		}
	})
}

// AllowFailure lets a unit's hook fail without failing the test.
func (m *Model) AllowFailure(unit, hook string) {
	m.change(func() { m.state.AllowFailure(unit, hook) })
}

// Resolve retries or skips the hook that a unit is in error for.
func (m *Model) Resolve(unit string, retry bool) {
	m.t.Helper()
	m.operate(func() error { return m.state.Resolve(unit, retry) })
}

// UpdateStatus has a unit run update-status once.
func (m *Model) UpdateStatus(unit string) {
	m.t.Helper()
	m.operate(func() error { return m.state.UpdateStatus(unit) })
}

// SetController starts or stops the controller. While it is down no hook
// starts, and tools and juju-exec fail. A hook that it cuts short runs again.
func (m *Model) SetController(up bool) { m.change(func() { m.state.SetController(up) }) }

// Kill cuts the power of a unit's machine, and returns when it is off. Leadership
// moves at once.
func (m *Model) Kill(unit string) {
	m.t.Helper()
	var id string
	m.operate(func() (err error) {
		id, err = m.state.SetPower(unit, false)
		return err
	})
	ctx, cancel := context.WithTimeout(m.ctx, machineTimeout)
	defer cancel()
	m.must(m.machines.local.Act(ctx, id, provider.Kill))
}

// Start boots a unit's machine, and returns when it is up. Its units run the
// hook that Kill cut short, and start.
func (m *Model) Start(unit string) {
	m.t.Helper()
	u, ok := m.Status().Units[unit]
	if !ok {
		m.t.Fatalf("juju: unit %q not found", unit)
	}
	ctx, cancel := context.WithTimeout(m.ctx, machineTimeout)
	defer cancel()
	m.must(m.machines.local.Act(ctx, u.Machine, provider.Start))
	m.operate(func() error {
		_, err := m.state.SetPower(unit, true)
		return err
	})
}

// Run runs an action, and waits for it. Values parse as YAML, and unit may be app/leader.
func (m *Model) Run(unit, action string, params map[string]string) Task {
	m.t.Helper()
	var job *model.Job
	m.operate(func() (err error) {
		job, err = m.state.Run(unit, action, params)
		return err
	})
	ctx, cancel := context.WithTimeout(m.ctx, m.cfg.HookTimeout+m.cfg.ActionTimeout)
	defer cancel()
	var done bool
	if m.await(ctx, func() bool { done = job.Done; return done || m.trouble != nil }); !done {
		m.t.Fatalf("juju: gave up waiting for %s on %s", action, unit)
	}
	return job.Task
}

// Status describes the model.
func (m *Model) Status() (status Status) {
	m.read(func() { status = m.state.Status() })
	return status
}

// Wait waits until ok holds, asking at each change and at least once a second.
// It gives up early if a hook has failed that was not allowed to.
func (m *Model) Wait(what string, timeout time.Duration, ok func(Status) bool) {
	m.t.Helper()
	for deadline := time.Now().Add(timeout); ; {
		m.mu.Lock()
		status, changed, stuck, trouble := m.state.Status(), m.changed, m.state.Stuck(), m.trouble
		m.mu.Unlock()
		switch {
		case ok(status):
			return
		case trouble != nil:
			m.t.Fatalf("juju: gave up waiting for %s: %v", what, trouble)
		case stuck != "":
			m.t.Fatalf("juju: gave up waiting for %s: %s is in error", what, stuck)
		case time.Now().After(deadline):
			m.t.Fatalf("juju: gave up waiting for %s after %s\n%s", what, timeout, status)
		}
		select {
		case <-changed:
		case <-time.After(time.Second):
		}
	}
}

// WaitActive waits until no unit is dying, and every unit is active and idle.
func (m *Model) WaitActive(timeout time.Duration) {
	m.t.Helper()
	m.Wait("every unit to be active and idle", timeout, func(status Status) bool {
		for _, u := range status.Units {
			if u.Dying || u.Workload != "active" || u.Agent != "idle" {
				return false
			}
		}
		return true
	})
}

// Exec runs a program as root on a machine, outside any hook, and returns its
// standard output without the space around it. An error holds its standard error.
func (m *Model) Exec(machineID string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(m.ctx, m.cfg.HookTimeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	err := m.machines.local.Exec(ctx, machineID, provider.Command{Args: args, Stdout: &stdout, Stderr: &stderr})
	if err != nil {
		err = fmt.Errorf("%q on machine %s: %w: %s", args, machineID, err, strings.TrimSpace(stderr.String()))
	}
	return strings.TrimSpace(stdout.String()), err
}

// Hooks names the hooks that a unit has begun, also after it is gone. Actions
// and juju-exec are not among them.
func (m *Model) Hooks(unit string) (names []string) {
	m.read(func() { names = m.state.Hooks(unit) })
	return names
}
