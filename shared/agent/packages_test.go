package agent

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/relation"
)

const dpkgStatus = "var/lib/dpkg/status"

// aptMachine is a machine with "old" installed, on which the test plays apt.
type aptMachine struct {
	*Packages
	t       *testing.T
	started []host.Task
	running atomic.Bool
	woken   atomic.Int32
}

func newAptMachine(t *testing.T, files ...string) *aptMachine {
	m := &aptMachine{t: t}
	m.Packages = &Packages{dpkg: host.Dpkg{Root: t.TempDir()}, tasks: m, name: "apt", dir: t.TempDir(), wake: func() { m.woken.Add(1) }}
	for _, name := range append(files, "usr/bin/apt-get") {
		m.write(filepath.Join(m.dpkg.Root, name), "")
	}
	m.install("old")
	t.Cleanup(func() { m.end("") })
	return m
}

func (m *aptMachine) Launch(_ context.Context, task host.Task) error {
	m.started = append(m.started, task)
	m.running.Store(true)
	return nil
}

func (m *aptMachine) Running(context.Context, string) (bool, error) { return m.running.Load(), nil }

func (m *aptMachine) write(path, text string) {
	if err := host.Public(path, []byte(text)).Write(); err != nil {
		m.t.Fatal(err)
	}
}

func (m *aptMachine) install(names ...string) {
	status := ""
	for _, name := range names {
		status += "Package: " + name + "\nStatus: install ok installed\n\n"
	}
	m.write(filepath.Join(m.dpkg.Root, dpkgStatus), status)
}

func (m *aptMachine) end(printed string) {
	m.write(m.log(), printed)
	m.running.Store(false)
	time.Sleep(2 * aptPollInterval)
}

// pass runs one pass, and checks its state and how often apt has been started.
func (m *aptMachine) pass(dryRun bool, want relation.State, starts int) string {
	m.t.Helper()
	err := m.Ensure(m.t.Context(), &phase.Pass{DryRun: dryRun, Announce: func(string, string) {}}, []string{"old", "new"})
	if phase.StateOf(err) != want || len(m.started) != starts {
		m.t.Fatalf("%s (%v) after %d starts; want %s after %d", phase.StateOf(err), err, len(m.started), want, starts)
	}
	return fmt.Sprint(err)
}

func (m *aptMachine) wantSteps(want ...string) {
	m.t.Helper()
	var got []string
	for _, step := range m.started[len(m.started)-1].Steps {
		got = append(got, step.Args[len(step.Args)-1])
	}
	if !slices.Equal(got, want) {
		m.t.Errorf("the steps end in %q, want %q", got, want)
	}
}

func TestPackagesAreInstalledOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newAptMachine(t)
		m.pass(true, relation.Waiting, 0)
		m.pass(false, relation.Maintenance, 1)
		m.wantSteps("update", "new")
		time.Sleep(time.Minute)
		m.attempts = attempts{} // As in a new agent.
		m.pass(false, relation.Maintenance, 1)
		m.install("old", "new")
		early := m.woken.Load()
		if m.end(""); early != 0 || m.woken.Load() != 1 {
			t.Errorf("woken %d times before the end, and %d in all", early, m.woken.Load())
		}
		m.pass(false, relation.Active, 1)
	})
}

func TestFailedInstallationBlocksAndIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newAptMachine(t, "var/lib/apt/lists/a_Packages.lz4", "var/lib/dpkg/updates/0001")
		m.pass(false, relation.Maintenance, 1)
		m.wantSteps("--pending", "new")
		m.end("E: Unable to locate package new\n")
		m.pass(false, relation.Maintenance, 2)
		m.wantSteps("--pending", "update", "new")
		m.end("W: Failed to fetch a  No route\nW: Failed to fetch b  No route\nE: Unable to locate package new\n")
		const want = "cannot install new: Failed to fetch a No route; Unable to locate package new; " +
			"on the machine, run: apt-get update && apt-get install --no-install-recommends new"
		if got := m.pass(false, relation.Blocked, 2); got != want {
			t.Errorf("got %q", got)
		}
		time.Sleep(aptRetryFirst)
		m.pass(false, relation.Blocked, 3)
		m.end("")
		m.pass(false, relation.Blocked, 3)
		time.Sleep(aptRetryFirst)
		m.pass(false, relation.Blocked, 3)
		m.install("old", "new")
		m.pass(false, relation.Active, 3)
	})
}

func TestNoAptBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newAptMachine(t)
		if err := os.Remove(filepath.Join(m.dpkg.Root, dpkgStatus)); err != nil {
			t.Fatal(err)
		}
		if got := m.pass(false, relation.Blocked, 0); !strings.Contains(got, "old, new: this machine has no apt-get") {
			t.Errorf("got %q", got)
		}
	})
}
