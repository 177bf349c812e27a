package unit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/install"
	"coven/shared/storage"
)

// trialTimeout is how long a refreshed program has to come up.
const trialTimeout = 2 * time.Minute

// programs keeps the machine's copies of the agent, the storage driver and the watcher equal to the charm's.
type programs struct {
	juju    *hook.Context
	machine *machine
	agent   agentClient
}

// install acquires the machine, brings the programs up to date and runs the watcher.
func (g programs) install(ctx context.Context, p *phase.Pass) error {
	m := g.machine
	if err := m.acquire(); err != nil || m.uninstalled() {
		return err
	}
	if err := g.update(ctx, p); err != nil {
		return err
	}
	s := m.dir.service()
	if file := s.File(); !file.Matches() || !host.Enabled(s.Name) {
		if err := errors.Join(p.Write(file), host.Enable(s.Name), m.systemd.Reload(ctx)); err != nil {
			return err
		}
	}
	if err := m.systemd.Start(ctx, s.Name); err != nil {
		return err
	}
	if reason := host.Content(m.dir.failedRefreshFile()); len(reason) > 0 {
		return phase.Blocked("%s; run juju refresh with a charm that works", reason)
	}
	return nil
}

// update compares in every hook, since a forced refresh brings no upgrade-charm hook.
func (g programs) update(ctx context.Context, p *phase.Pass) error {
	m := g.machine
	names := []string{m.role.Agent(), dispatchProgram}
	if m.role.IsNode() && host.Exists(g.source(storage.Program)) {
		names = append(names, storage.Program)
	}
	stamp, present := "", host.Exists(m.dir.watcher())
	for _, name := range names {
		info, err := os.Stat(g.source(name))
		if err != nil {
			return err
		}
		stamp += fmt.Sprintln(info.Size(), info.Sys().(*syscall.Stat_t).Ctim.Nano())
		present = present && (name == dispatchProgram || host.Exists(host.Bin(name)))
	}
	if present && stamp == m.state.Programs {
		return nil
	}
	watcher, err := os.ReadFile(g.source(dispatchProgram))
	if err == nil {
		err = errors.Join(p.Write(host.File{Path: m.dir.watcher(), Data: watcher, Mode: 0o755}), os.RemoveAll(m.dir.failedRefreshFile()))
	}
	for _, name := range names {
		if err == nil && name != dispatchProgram {
			err = g.copy(ctx, name)
		}
	}
	if _, failed := errors.AsType[install.TrialError](err); failed {
		err = host.Secret(m.dir.failedRefreshFile(), []byte(strings.ReplaceAll(err.Error(), "\n", ". "))).Write()
	}
	if err != nil {
		return err
	}
	m.state.Programs = stamp
	return m.save()
}

func (g programs) source(name string) string { return filepath.Join(g.juju.CharmDir, name) }

// namePolicies has a master log the NetworkPolicies that will begin to count. Other units cannot list them.
func (g programs) namePolicies(ctx context.Context) {
	if !g.machine.isMaster() {
		return
	}
	// If the agent is silent, any node may be one that does not enforce yet.
	if s, err := g.agent.snapshot(ctx); err == nil && !install.BeginsEnforcement(s.view, s.view.Grants) {
		return
	}
	turnOff := fmt.Sprintf("To turn enforcement off, run: juju config %s %s=false; juju run %[1]s/leader %[3]s",
		g.juju.Unit.App(), catalog.OptNetworkPolicy, catalog.ActApply)
	for _, line := range install.PolicyNotice(ctx, []install.Machine{g.machine.installer()}, turnOff) {
		g.juju.Log(ctx, line)
	}
}

// copy installs one of the charm's programs, with a trial if it replaces one that runs.
func (g programs) copy(ctx context.Context, name string) error {
	program, err := install.Open(g.source(name))
	if err != nil {
		return err
	}
	refresh := install.Refresh{
		Machine: g.machine.installer(), Role: g.machine.role, Timeout: trialTimeout,
		Record: g.agent.record,
		Report: func(step string) { g.juju.Log(ctx, step) },
		// Juju refreshes all units at once, and may bring a payload and options too.
		// So a worse status need not be the new agent's fault.
		Force: true,
	}
	switch enlisted := g.machine.installed() && host.Exists(host.UnitPath(g.machine.role.Service())); {
	case enlisted && name == g.machine.role.Agent():
		g.namePolicies(ctx)
		_, err = refresh.Agent(ctx, program)
	case enlisted && host.Exists(host.Bin(name)):
		_, err = refresh.Driver(ctx, program)
	default:
		err = refresh.Machine.Copy(ctx, program, nil)
	}
	return err
}
