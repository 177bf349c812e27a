package recovery

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/secrets"
	"coven/master-agent/internal/upkeep"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/shared/node/kubeadm"
	"coven/shared/payload"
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

// The snapshots that upgrades and restores take are named so. A master keeps the last namedCount of each.
const (
	beforeUpgrade = "before-revision-"
	beforeRestore = "before-restore-"
	namedCount    = 3
)

// Snapshots takes and lists a master's snapshots of etcd.
type Snapshots struct {
	Unit    *agent.Unit
	Secrets *secrets.Holder
}

// Dir is their folder.
func (s *Snapshots) Dir() string { return s.Unit.Path(snapshotsDir) }

// Newest is the path of the latest, or "".
func (s *Snapshots) Newest() string {
	all := oldestFirst(slices.Concat(snapshotsIn(s.Dir()), snapshotsIn(s.Unit.Path(snapshotsDir, scheduledDir))))
	if len(all) == 0 {
		return ""
	}
	return all[len(all)-1]
}

// snapshot keeps a verified snapshot of etcd under a name, unless there is one.
func (s *Snapshots) snapshot(ctx context.Context, kind, name string) error {
	path := s.Unit.Path(snapshotsDir, kind+name+".db")
	if host.Exists(path) {
		return nil
	}
	if err := s.keepSnapshot(ctx, path); err != nil {
		return err
	}
	return pruneNamed(s.Unit.Path(snapshotsDir), kind, "")
}

// pruneNamed deletes the oldest snapshots of a kind, but not the one that is in use.
func pruneNamed(dir, kind, inUse string) error {
	named := oldestFirst(slices.DeleteFunc(snapshotsIn(dir), func(path string) bool { return !strings.HasPrefix(filepath.Base(path), kind) }))
	for _, path := range named[:max(0, len(named)-namedCount)] {
		if sameFile(path, inUse) {
			continue
		}
		if err := os.Remove(path); err != nil {
			return fmt.Errorf("cannot delete an old snapshot: %w", err)
		}
	}
	return nil
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

func oldestFirst(paths []string) []string {
	return slices.SortedStableFunc(slices.Values(paths), func(a, b string) int { return modified(a).Compare(modified(b)) })
}

func modified(path string) time.Time {
	info, err := os.Stat(path)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// surplus returns the scheduled snapshots to delete: all but the newest count. It also keeps the newest one
// that fits the quota, since a full etcd goes on producing snapshots that may be too large to restore.
func surplus(kept []string, count int, quota int64) []string {
	old := slices.Clone(kept[:max(0, len(kept)-count)])
	for _, path := range slices.Backward(kept) {
		if info, err := os.Stat(path); err == nil && etcd.Fits(info.Size(), quota) {
			return slices.DeleteFunc(old, func(other string) bool { return other == path })
		}
	}
	return old
}

func (s *Snapshots) keepSnapshot(ctx context.Context, path string) error {
	_, c, err := s.Secrets.OwnEtcd()
	if err == nil {
		err = c.Snapshot(ctx, path)
	}
	if err == nil {
		s.Unit.Log.Info("save a snapshot of etcd as " + path)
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
	at := modified(path)
	if at.IsZero() {
		return 0
	}
	// A clock that was set back must not hold up the schedule.
	return time.Since(at).Abs()
}

// Scheduled returns the phase that takes a snapshot when one is due. A failure is only a warning, since the master still works.
func (s *Snapshots) Scheduled() func(context.Context, *phase.Pass) error {
	taking := agent.Job[struct{}]{Timeout: snapshotTimeout, Retry: snapshotRetry}
	return func(ctx context.Context, p *phase.Pass) error {
		schedule, dir := p.View.Spec.Snapshots(), s.Unit.Path(snapshotsDir, scheduledDir)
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
			outcome := taking.Poll(ctx, s.Unit.Jobs, p, last, schedule.Interval, func(ctx context.Context) (struct{}, error) {
				return struct{}{}, s.keepSnapshot(ctx, filepath.Join(dir, time.Now().UTC().Format(stampLayout)+".db"))
			})
			if outcome.Err != nil {
				p.Warn("%v", outcome.Err)
			}
		}
		partial, _ := filepath.Glob(filepath.Join(dir, ".*"))
		partial = slices.DeleteFunc(partial, func(path string) bool { return age(path) < abandonedAfter })
		quota, err := upkeep.Quota(p.Spec)
		if err != nil {
			return err
		}
		return p.Remove(slices.Concat(partial, surplus(kept, schedule.Count, quota))...)
	}
}

// List is the action that lists them.
func (s *Snapshots) List(context.Context, catalog.Args, func(string)) (api.Results, error) {
	results := api.Results{"named": strings.Join(snapshotsIn(s.Unit.Path(snapshotsDir)), "\n")}
	scheduled := snapshotsIn(s.Unit.Path(snapshotsDir, scheduledDir))
	if results["scheduled"] = strings.Join(scheduled, "\n"); len(scheduled) > 0 {
		results["latest"] = scheduled[len(scheduled)-1]
	}
	return results, nil
}

// Prepare takes a snapshot of etcd before a master's first step to another payload.
func (s *Snapshots) Prepare(ctx context.Context, from, to ledger.Setup) error {
	if from.Etcd == to.Etcd {
		return nil
	}
	if err := s.snapshot(ctx, beforeUpgrade, fmt.Sprint(to.Revision)); err != nil {
		return fmt.Errorf("cannot take the snapshot that comes before an upgrade: %w", err)
	}
	return nil
}

// RollbackTarget keeps an etcd of the next minor version once it has answered: it may
// have moved its data on, which the older could not read.
func (s *Snapshots) RollbackTarget(ctx context.Context, good, tried ledger.Setup) ledger.Setup {
	if good.Etcd == tried.Etcd {
		return good
	}
	was, wasErr := node.OpenPayload(good.Etcd)
	now, nowErr := node.OpenPayload(tried.Etcd)
	if wasErr != nil || nowErr != nil || payload.SameMinor(was.Etcd, now.Etcd) {
		return good
	}
	ctx, cancel := context.WithTimeout(ctx, etcd.LocalTimeout)
	defer cancel()
	if _, c, err := s.Secrets.OwnEtcd(); err == nil {
		if status, err := c.Status(ctx); err == nil && payload.SameMinor(status.Version, now.Etcd) {
			good.Etcd = tried.Etcd
		}
	}
	return good
}
