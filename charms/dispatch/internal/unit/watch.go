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
)

// WatchCommand is the argument that makes dispatch the watcher.
const WatchCommand = "watch"

const (
	watchEvery = time.Second
	// A hook that left work unfinished is run again after watchEvery, and then
	// ever more slowly.
	slowestRetry = 30 * time.Second
	// execTimeout covers a wait behind the longest hook.
	execTimeout = 2 * time.Hour
)

// Watch has Juju run a hook whenever the agent has news, since hook tools work
// only inside one. The cluster never depends on it.
func Watch(ctx context.Context, dir string) error {
	p := place(dir)
	s, err := host.Load[state](p.stateFile())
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
	for ; ctx.Err() == nil; pause(ctx, watchEvery) {
		// After a refresh systemd starts the new program.
		if now, err := os.Stat(p.watcher()); err == nil && !os.SameFile(now, program) {
			return nil
		}
		// A unit that was removed by force gets no hook to clean up in.
		if !host.Exists(s.CharmDir) {
			if !host.Exists(api.StateDir(s.Role)) {
				return p.vacate(ctx, new(host.Systemd))
			}
			continue
		}
		// An agent that does not answer is news too.
		news, _ := client.Summary(ctx, agent)
		if s.Role != catalog.Master {
			news.Ledger, news.Alive = ledger.Version{}, 0
		}
		switch due := time.Since(last) >= wait; {
		case news != told && !failed:
			wait = watchEvery
		case due && (failed || host.Exists(p.unfinishedFile())):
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
