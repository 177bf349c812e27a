package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/host"
)

const (
	// A failed installation is tried again after aptRetryFirst, then ever more slowly.
	aptRetryFirst = 10 * time.Second
	aptRetryLast  = 5 * time.Minute
	aptPoll       = 200 * time.Millisecond
)

// Packages has the distribution's packages of those names installed. apt works
// in a unit of its own, and until it is done the result is Busy. Only a phase
// may call it.
func (u *Unit) Packages(ctx context.Context, p *phase.Pass, names []string) error {
	if u.apt == nil {
		u.apt = &installer{tasks: u.Systemd, name: fmt.Sprintf("coven-%s-packages", u.Role), dir: host.RunDir, wake: u.Wake}
	}
	return u.apt.ensure(ctx, p, names)
}

type taskRunner interface {
	Launch(context.Context, host.Task) error
	Running(ctx context.Context, name string) (bool, error)
}

// installer runs apt for one agent.
type installer struct {
	dpkg      host.Dpkg
	tasks     taskRunner
	name, dir string
	wake      func()
	watching  atomic.Bool
	attempts
}

// attempts is how it has gone since all was last installed.
type attempts struct {
	// launched is set until the end of an attempt is seen, and updated if that
	// attempt fetches the lists.
	launched, updated bool
	// stale is set once the lists are in doubt.
	stale bool
	// cause is why an attempt with new lists failed.
	cause string
	pause time.Duration
	next  time.Time
}

func (in *installer) unit() string { return in.name + ".service" }
func (in *installer) log() string  { return filepath.Join(in.dir, in.name+".log") }

func (in *installer) ensure(ctx context.Context, p *phase.Pass, names []string) error {
	missing, err := in.dpkg.Missing(names)
	if err != nil || len(missing) == 0 {
		in.attempts = attempts{}
		return err
	}
	if !in.dpkg.HasApt() {
		return phase.Blocked("cannot install %s: this machine has no apt-get; use a Debian or Ubuntu machine", strings.Join(missing, ", "))
	}
	running, err := in.tasks.Running(ctx, in.unit())
	if err != nil {
		return err
	}
	// apt may have finished since the first look.
	if missing, err = in.dpkg.Missing(names); err != nil || len(missing) == 0 {
		return err
	}
	if in.launched && !running {
		in.failed()
	}
	if !running && !time.Now().Before(in.next) {
		if err := p.Change("install "+strings.Join(missing, ", "), func() error { return in.launch(ctx, missing) }); err != nil {
			return err
		}
		running = !p.DryRun
	}
	if running && in.watching.CompareAndSwap(false, true) {
		time.AfterFunc(aptPoll, in.watch)
	}
	return in.status(p, missing)
}

func (in *installer) status(p *phase.Pass, missing []string) error {
	list := strings.Join(missing, ", ")
	switch {
	case in.cause != "":
		return phase.Blocked("cannot install %s: %s; on the machine, run: apt-get update && apt-get install --no-install-recommends %s",
			list, in.cause, strings.Join(missing, " "))
	case p.ByHand || p.DryRun:
		// A phase that is run by hand is repeated only while it waits.
		return phase.Waiting("waiting for apt-get to install %s", list)
	}
	return phase.Busy("installing %s", list)
}

// failed notes an attempt that left packages missing. With old lists that proves
// nothing, and the next follows at once.
func (in *installer) failed() {
	in.launched, in.stale = false, true
	if in.updated {
		printed, _ := os.ReadFile(in.log()) // Without it, the cause says so.
		in.cause = aptCause(string(printed))
		in.pause = min(max(2*in.pause, aptRetryFirst), aptRetryLast)
		in.next = time.Now().Add(in.pause)
	}
}

// watch wakes the agent when apt has ended.
func (in *installer) watch() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if running, err := in.tasks.Running(ctx, in.unit()); err == nil && running {
		time.AfterFunc(aptPoll, in.watch)
		return
	}
	in.watching.Store(false)
	in.wake()
}

func (in *installer) launch(ctx context.Context, names []string) error {
	presets := filepath.Join(in.dir, "presets")
	err := errors.Join(host.Public(filepath.Join(presets, "00-coven.preset"), []byte("disable *\n")).Write(), host.Public(in.log(), nil).Write())
	if err != nil {
		return err
	}
	update := in.stale || !in.dpkg.HasLists()
	err = in.tasks.Launch(ctx, host.Task{
		Name: in.unit(), Description: "install " + strings.Join(names, " "), Log: in.log(),
		// Packages' scripts start no service when systemd is said to be offline, and
		// enable none against a preset. Unlike policy-rc.d, neither outlasts the task.
		Env:   []string{"SYSTEMD_OFFLINE=1", "DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_SUSPEND=1", "LC_ALL=C"},
		Binds: []host.Bind{{Source: presets, Target: "/run/systemd/system-preset"}},
		Steps: in.steps(names, update),
	})
	in.launched, in.updated = err == nil, update
	return err
}

func (in *installer) steps(names []string, update bool) (steps []host.Step) {
	// apt waits for dpkg's lock but not for that of its lists, so agents take turns.
	add := func(optional bool, args ...string) {
		steps = append(steps, host.Step{Optional: optional, Args: append([]string{"/usr/bin/flock", filepath.Join(in.dir, "packages.lock")}, args...)})
	}
	if in.dpkg.Interrupted() {
		// What this cannot configure, --fix-broken completes.
		add(true, "dpkg", "--force-confdef", "--force-confold", "--configure", "--pending")
	}
	if update {
		// One source that fails need not be the one that has the packages.
		add(true, "apt-get", "--quiet", "update")
	}
	add(false, append([]string{
		"apt-get", "--quiet", "--yes", "--no-install-recommends", "--no-remove", "--fix-broken",
		"-o", "DPkg::Lock::Timeout=600", "-o", "Dpkg::Use-Pty=false",
		"-o", "Dpkg::Options::=--force-confdef", "-o", "Dpkg::Options::=--force-confold", "install",
	}, names...)...)
	return steps
}

// aptCause picks the first complaint of each kind from what apt printed: later
// ones mostly follow from it.
func aptCause(printed string) string {
	lines := strings.Split(printed, "\n")
	var causes []string
	for _, mark := range []string{"W: Failed to fetch", " : Depends: ", "dpkg: error", "E: "} {
		i := slices.IndexFunc(lines, func(line string) bool {
			return strings.HasPrefix(line, mark) || mark[0] == ' ' && strings.Contains(line, mark)
		})
		if i < 0 {
			continue
		}
		line := lines[i]
		if strings.HasSuffix(line, ":") && i+1 < len(lines) {
			line += lines[i+1]
		}
		line = strings.Join(strings.Fields(strings.TrimPrefix(strings.TrimPrefix(line, "W: "), "E: ")), " ")
		// The advice that follows must fit in a status message.
		causes = append(causes, strings.TrimSuffix(line[:min(len(line), 200)], "."))
	}
	return cmp.Or(strings.Join(causes, "; "), "apt-get ended without installing them")
}
