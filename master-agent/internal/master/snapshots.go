package master

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/node/kubeadm"
)

const (
	snapshotsDir = "snapshots"
	scheduledDir = "scheduled"
	// stampLayout sorts as time does, and suits a file's name.
	stampLayout = "20060102T150405Z"
	// abandonedAfter is how long a partial file may lie unwritten.
	abandonedAfter = time.Hour
	// A large database takes minutes to copy, and loads the disk at each try.
	snapshotTimeout = 30 * time.Minute
	snapshotRetry   = time.Minute
)

// snapshot keeps a verified snapshot of etcd under a name, unless there is one.
// The schedule never deletes it.
func (m *master) snapshot(ctx context.Context, name string) (path string, err error) {
	if name == "" || name != filepath.Base(name) || name[0] == '.' {
		return "", fmt.Errorf("%q cannot name a snapshot", name)
	}
	path = m.Path(snapshotsDir, name+".db")
	if host.Exists(path) {
		return path, nil
	}
	return path, m.keepSnapshot(ctx, path)
}

func (m *master) keepSnapshot(ctx context.Context, path string) error {
	_, c, err := m.local()
	if err == nil {
		err = c.Snapshot(ctx, path)
	}
	if err == nil {
		m.Log.Info("save a snapshot of etcd as " + path)
	}
	return err
}

// snapshotsIn lists a folder's whole snapshots by name.
func snapshotsIn(dir string) []string {
	// The pattern is well formed, which is all that Glob can object to.
	paths, _ := filepath.Glob(filepath.Join(dir, "[^.]*.db"))
	return paths
}

func age(path string) time.Duration {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	// A clock that was set back must not hold up the schedule.
	return time.Since(info.ModTime()).Abs()
}

// scheduledSnapshots only warns of a failure: the master works none the worse.
func (m *master) scheduledSnapshots() phase.Phase {
	taking := agent.Chore[struct{}]{Timeout: snapshotTimeout, Retry: snapshotRetry}
	return phase.Phase{Name: "snapshots", Summary: "Take a snapshot of etcd when one is due, and delete the oldest", Aside: true, Run: func(ctx context.Context, p *phase.Pass) error {
		schedule, dir := p.View.Spec.Snapshots(), m.Path(snapshotsDir, scheduledDir)
		kept := snapshotsIn(dir)
		// The first is due one interval after the master got its data.
		last := kubeadm.EtcdMarker
		if len(kept) > 0 {
			last = kept[len(kept)-1]
		}
		due := schedule.Interval > 0 && !slices.ContainsFunc(append(kept, last), func(path string) bool { return age(path) < schedule.Interval })
		if due && p.DryRun {
			return p.Change("take a snapshot of etcd", nil)
		}
		if due {
			outcome := taking.Look(ctx, m.Unit, p, last, schedule.Interval, func(ctx context.Context) (struct{}, error) {
				return struct{}{}, m.keepSnapshot(ctx, filepath.Join(dir, time.Now().UTC().Format(stampLayout)+".db"))
			})
			if outcome.Err != nil {
				p.Warn("%v", outcome.Err)
			}
		}
		partial, _ := filepath.Glob(filepath.Join(dir, ".*"))
		partial = slices.DeleteFunc(partial, func(path string) bool { return age(path) < abandonedAfter })
		return p.Remove(slices.Concat(partial, kept[:max(0, len(kept)-schedule.Count)])...)
	}}
}

func (m *master) listSnapshots(context.Context, catalog.Args, func(string)) (api.Results, error) {
	results := api.Results{"named": strings.Join(snapshotsIn(m.Path(snapshotsDir)), "\n")}
	scheduled := snapshotsIn(m.Path(snapshotsDir, scheduledDir))
	if results["scheduled"] = strings.Join(scheduled, "\n"); len(scheduled) > 0 {
		results["latest"] = scheduled[len(scheduled)-1]
	}
	return results, nil
}
