// Package juju plays Juju's controller and unit agents for tests of charms. It
// unpacks real .charm files on local machines and runs their dispatch with
// Juju's order of hooks, environment and tools. It is strict: what a correct
// charm never does fails the test, even if the charm passes over the error.
//
// The rules are in package model. This package gives them machines and time.
// Its tests must be root, in the network namespace of package sandbox.
package juju

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"coven/cli/provider"
	"coven/cli/provider/local"
	"coven/test/juju/model"
)

const (
	// machineTimeout bounds each step on a machine but a hook.
	machineTimeout = 5 * time.Minute
	reportLines    = 300
)

// Config says which Juju to play, and on what.
type Config struct {
	// Version is "3.6", the default, or "4.0". 3.6 also sends
	// leader-settings-changed and private-address.
	Version string
	// Seed 0 gives the plain order of hooks, and update-status only when the
	// test asks for it. Any other shuffles hooks within what Juju allows.
	Seed uint64
	// Image, Runc and Avoid are as in local.Setup.
	Image, Runc string
	Avoid       []netip.Prefix
	// HookTimeout bounds a hook or a juju-exec, by default to 15 minutes, and
	// ActionTimeout an action, by default to 30.
	HookTimeout, ActionTimeout time.Duration
}

type (
	// Status is what "juju status" shows.
	Status = model.Status
	// UnitStatus is one unit's part of a Status.
	UnitStatus = model.UnitStatus
	// Task is the outcome of an action.
	Task = model.Task
)

// Hook is a run of a hook, an action or a juju-exec whose process has exited.
type Hook struct {
	Unit string
	// Name is the hook's or the action's, or "juju-exec".
	Name     string
	ExitCode int
	// AppWrites holds the pending writes to the bags of the unit's application.
	AppWrites map[string]string
}

// Model is a Juju model on local machines. Its methods fail the test on misuse.
type Model struct {
	t        *testing.T
	cfg      Config
	machines *machines
	scratch  string

	// ctx ends with the test, which then waits for the workers.
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu    sync.Mutex
	state *model.State
	// changed is closed, and replaced, at each change.
	changed chan struct{}
	// tended holds the machines and units that have been given a worker.
	tended    map[string]bool
	running   map[*model.Context]*output
	observers []func(Hook)
	// trouble is a failure of the harness itself, after which waiting is vain.
	trouble error
}

// New makes an empty model, which is destroyed when the test ends.
func New(t *testing.T, c Config) *Model {
	t.Helper()
	c.HookTimeout, c.ActionTimeout = cmp.Or(c.HookTimeout, 15*time.Minute), cmp.Or(c.ActionTimeout, 30*time.Minute)
	m := &Model{
		t: t, cfg: c, scratch: t.TempDir(), changed: make(chan struct{}),
		tended: map[string]bool{}, running: map[*model.Context]*output{},
	}
	var err error
	m.state, err = model.New(model.Config{Version: c.Version, Seed: c.Seed, Violation: func(text string) { t.Errorf("juju: %s", text) }})
	m.must(err)
	m.machines = &machines{
		local: local.Open(local.Config{Model: "default", Dir: filepath.Join(m.scratch, "machines"), Offline: true}),
		tool:  filepath.Join(m.scratch, "tool"), fetched: map[string]int{},
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	t.Cleanup(m.close)

	ctx, cancel := context.WithTimeout(m.ctx, machineTimeout)
	defer cancel()
	m.must(buildTool(ctx, m.machines.tool))
	m.must(m.machines.local.Prepare(ctx, local.Setup{Image: c.Image, Runc: c.Runc, Avoid: c.Avoid}))
	gateway, err := m.machines.local.Gateway()
	m.must(err)
	listener, err := net.Listen("tcp", netip.AddrPortFrom(gateway, 0).String())
	m.must(err)
	m.machines.server = listener.Addr().String()
	m.workers.Go(func() { m.serve(listener) })
	return m
}

func (m *Model) close() {
	if m.t.Failed() {
		m.t.Log(m.Report())
	}
	// Under the lock, so that no worker is added after it.
	m.read(m.cancel)
	m.workers.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), machineTimeout)
	defer cancel()
	if err := m.machines.local.Destroy(ctx); err != nil {
		m.t.Error(err)
	}
}

func (m *Model) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatalf("juju: %v", err)
	}
}

// fail reports a worker's error, unless the end of the test has caused it.
func (m *Model) fail(err error) {
	if err != nil && m.ctx.Err() == nil {
		m.t.Errorf("juju: %v", err)
		m.change(func() { m.trouble = err })
	}
}

func (m *Model) read(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

// change runs f, gives new machines and units their workers, and wakes all who wait.
func (m *Model) change(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
	close(m.changed)
	m.changed = make(chan struct{})
	tend := func(name string, work func()) {
		if !m.tended[name] && m.ctx.Err() == nil {
			m.tended[name] = true
			m.workers.Go(work)
		}
	}
	for _, id := range m.state.Machines() {
		tend(id, func() { m.tendMachine(id) })
	}
	for unit, machine := range m.state.Placement() {
		tend(unit, (&agent{model: m, unit: unit, machine: machine}).run)
	}
}

// tendMachine makes a machine, and deletes it when the model has no more use for it.
func (m *Model) tendMachine(id string) {
	req := provider.Request{ID: id}
	m.read(func() { req.Hostname = m.state.Hostname(id) })
	link, err := m.machines.provision(m.ctx, req)
	if err != nil {
		m.fail(err)
		return
	}
	m.change(func() { m.state.Provision(id, link) })
	if m.await(m.ctx, func() bool { return !slices.Contains(m.state.Machines(), id) }) {
		ctx, cancel := context.WithTimeout(m.ctx, machineTimeout)
		defer cancel()
		m.fail(m.machines.local.Remove(ctx, id))
	}
}

// operate is change for a request of the test's, which must succeed.
func (m *Model) operate(f func() error) {
	m.t.Helper()
	var err error
	m.change(func() { err = f() })
	m.must(err)
}

// await reports whether ok, which runs under the lock, held before ctx ended.
func (m *Model) await(ctx context.Context, ok func() bool) bool {
	for ctx.Err() == nil {
		var holds bool
		var changed chan struct{}
		m.read(func() { holds, changed = ok(), m.changed })
		if holds {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return false
}

// Report gives the status, the latest hooks, and the output of those that still run.
func (m *Model) Report() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	var text strings.Builder
	fmt.Fprintf(&text, "Juju %s, seed %d\n%s\n", cmp.Or(m.cfg.Version, model.Juju3), m.cfg.Seed, m.state.Status())
	fmt.Fprintln(&text, strings.Join(m.state.Log(reportLines), "\n"))
	for c, out := range m.running {
		fmt.Fprintf(&text, "%s still runs\n%s%s", c, &out.stdout, &out.stderr)
	}
	return text.String()
}
