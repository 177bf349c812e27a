package agent

import (
	"cmp"
	"context"
	"errors"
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
	aptRetryFirst   = 10 * time.Second
	aptRetryLast    = 5 * time.Minute
	aptPollInterval = 200 * time.Millisecond
)

type taskRunner interface {
	Launch(context.Context, host.Task) error
	Running(ctx context.Context, name string) (bool, error)
}

// Packages installs the distribution's packages with apt. Only phases may use it, since it has no lock.
type Packages struct {
	dpkg      host.Dpkg
	tasks     taskRunner
	name, dir string
	wake      func()
	watching  atomic.Bool
	attempts
}

// attempts tracks the runs of apt since the last time that no package was missing.
type attempts struct {
	// launched is set until the end of an attempt is seen. updated is set if that
	// attempt ran apt-get update.
	launched, updated bool
	// stale is set after a failure, which outdated package lists may have caused.
	stale bool
	// cause is why an attempt with new lists failed.
	cause string
	pause time.Duration
	next  time.Time
}

func (pk *Packages) unit() string { return pk.name + ".service" }
func (pk *Packages) log() string  { return filepath.Join(pk.dir, pk.name+".log") }

// Ensure has the named packages installed. apt runs in a systemd unit of its own,
// and until it is done the result is Busy.
func (pk *Packages) Ensure(ctx context.Context, p *phase.Pass, names []string) error {
	missing, err := pk.dpkg.Missing(names)
	if err != nil || len(missing) == 0 {
		pk.attempts = attempts{}
		return err
	}
	if !pk.dpkg.HasApt() {
		return phase.Blocked("cannot install %s: this machine has no apt-get; use a Debian or Ubuntu machine", strings.Join(missing, ", "))
	}
	running, err := pk.tasks.Running(ctx, pk.unit())
	if err != nil {
		return err
	}
	// apt may have finished since the first look.
	if missing, err = pk.dpkg.Missing(names); err != nil || len(missing) == 0 {
		return err
	}
	if pk.launched && !running {
		pk.failed()
	}
	if !running && !time.Now().Before(pk.next) {
		if err := p.Change("install "+strings.Join(missing, ", "), func() error { return pk.launch(ctx, missing) }); err != nil {
			return err
		}
		running = !p.DryRun
	}
	if running && pk.watching.CompareAndSwap(false, true) {
		time.AfterFunc(aptPollInterval, pk.watch)
	}
	return pk.status(p, missing)
}

func (pk *Packages) status(p *phase.Pass, missing []string) error {
	list := strings.Join(missing, ", ")
	switch {
	case pk.cause != "":
		return phase.Blocked("cannot install %s: %s; on the machine, run: apt-get update && apt-get install --no-install-recommends %s",
			list, pk.cause, strings.Join(missing, " "))
	case p.ByHand || p.DryRun:
		// A phase that is run by hand is repeated only while it waits.
		return phase.Waiting("waiting for apt-get to install %s", list)
	}
	return phase.Busy("installing %s", list)
}

// failed notes an attempt that left packages missing. If it did not update the package
// lists, the next attempt does, and follows at once.
func (pk *Packages) failed() {
	pk.launched, pk.stale = false, true
	if pk.updated {
		pk.cause = aptCause(string(host.Content(pk.log())))
		pk.pause = min(max(2*pk.pause, aptRetryFirst), aptRetryLast)
		pk.next = time.Now().Add(pk.pause)
	}
}

// watch wakes the agent when apt has ended.
func (pk *Packages) watch() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if running, err := pk.tasks.Running(ctx, pk.unit()); err == nil && running {
		time.AfterFunc(aptPollInterval, pk.watch)
		return
	}
	pk.watching.Store(false)
	pk.wake()
}

func (pk *Packages) launch(ctx context.Context, names []string) error {
	presets := filepath.Join(pk.dir, "presets")
	err := errors.Join(host.Public(filepath.Join(presets, "00-coven.preset"), []byte("disable *\n")).Write(), host.Public(pk.log(), nil).Write())
	if err != nil {
		return err
	}
	update := pk.stale || !pk.dpkg.HasLists()
	err = pk.tasks.Launch(ctx, host.Task{
		Name: pk.unit(), Description: "install " + strings.Join(names, " "), Log: pk.log(),
		// SYSTEMD_OFFLINE keeps packages' scripts from starting services, and the preset from
		// enabling them. Unlike policy-rc.d, neither outlasts the task.
		Env:   []string{"SYSTEMD_OFFLINE=1", "DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_SUSPEND=1", "LC_ALL=C"},
		Binds: []host.Bind{{Source: presets, Target: "/run/systemd/system-preset"}},
		Steps: pk.steps(names, update),
	})
	pk.launched, pk.updated = err == nil, update
	return err
}

func (pk *Packages) steps(names []string, update bool) (steps []host.Step) {
	// apt waits for dpkg's lock but not for that of its lists, so agents take turns.
	add := func(optional bool, args ...string) {
		steps = append(steps, host.Step{Optional: optional, Args: append([]string{"/usr/bin/flock", filepath.Join(pk.dir, "packages.lock")}, args...)})
	}
	if pk.dpkg.Interrupted() {
		// If this fails, --fix-broken below finishes the job.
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
