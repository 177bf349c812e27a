package unit

import (
	"context"
	"log/slog"
	"os"
	"os/exec"
	"time"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/waiting"
)

// WatchCommand is the argument that makes dispatch the watcher.
const WatchCommand = "watch"

const (
	watchEvery = time.Second
	// A hook that asked for a rerun is run again after watchEvery, and then
	// ever more slowly, up to slowestRetry.
	slowestRetry = 30 * time.Second
	// execTimeout covers a wait behind the longest hook.
	execTimeout = 2 * time.Hour
)

// rerun asks the watcher for another hook soon. It is for work that no event of Juju's will resume.
type rerun struct {
	machine   *machine
	requested bool
}

func (r *rerun) request() { r.requested = true }

// save leaves the request where the watcher finds it, or withdraws an earlier one.
func (r *rerun) save() error {
	switch {
	case !r.machine.owns():
		return nil
	case r.requested:
		return host.Save(r.machine.dir.rerunFile(), true)
	}
	return os.RemoveAll(r.machine.dir.rerunFile())
}

// Watch has Juju run a hook whenever the agent's summary changes, since hook tools work
// only inside one. The cluster never depends on it.
func Watch(ctx context.Context, dir string) error {
	d := unitDir(dir)
	s, err := host.Load[state](d.stateFile())
	if err != nil {
		return err
	}
	program, err := os.Stat("/proc/self/exe")
	if err != nil {
		return err
	}
	client, agent := api.Local(api.SocketPath(s.Role))
	var told api.Summary
	var last time.Time
	failed, wait := false, watchEvery
	for ; ctx.Err() == nil; waiting.Sleep(ctx, watchEvery) {
		// After a refresh systemd starts the new program.
		if now, err := os.Stat(d.watcher()); err == nil && !os.SameFile(now, program) {
			return nil
		}
		// A unit that was removed by force gets no hook to clean up in.
		if !host.Exists(s.CharmDir) {
			if !host.Exists(api.StateDir(s.Role)) {
				return d.remove(ctx, new(host.Systemd))
			}
			continue
		}
		// If the agent does not answer, the empty summary is a change that Juju should hear of too.
		news, _ := client.Summary(ctx, agent)
		if s.Role != catalog.Master {
			news.Ledger, news.Reachable = ledger.Version{}, 0
		}
		switch due := time.Since(last) >= wait; {
		case news != told && !failed:
			wait = watchEvery
		case due && (failed || host.Exists(d.rerunFile())):
			wait = min(wait+wait/2, slowestRetry)
		default:
			continue
		}
		err := runHook(ctx, s.Unit)
		if err != nil && !failed && ctx.Err() == nil {
			slog.Warn("cannot tell Juju; trying again", "error", err)
		}
		told, last, failed = news, time.Now(), err != nil
	}
	return nil
}

func runHook(ctx context.Context, unit ledger.Unit) error {
	ctx, cancel := context.WithTimeout(ctx, execTimeout)
	defer cancel()
	_, err := host.Output(exec.CommandContext(ctx, "juju-exec", "-u", string(unit), "JUJU_DISPATCH_PATH=hooks/update-status ./dispatch"))
	return err
}
