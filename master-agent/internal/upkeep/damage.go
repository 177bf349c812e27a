package upkeep

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"coven/master-agent/internal/etcd"
	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/dump"
	"coven/shared/health"
	"coven/shared/ledger"
)

const (
	// suspectAfter is how many runs of one pod, with no answer from any, have its data examined.
	suspectAfter = 3
	// idleTimeout is how long etcd may have no process before its data is examined too. An API server that
	// hangs without etcd can keep the kubelet from starting etcd, and then there are no crashes to count.
	idleTimeout  = time.Minute
	examineEvery = 10 * time.Minute
	// A comparison has every member read its whole database.
	compareEvery   = 6 * time.Hour
	compareRetry   = time.Minute
	compareTimeout = 10 * time.Minute
	probeTimeout   = time.Second
)

// Repair finds a member's data damaged, and gives it up if the other members can
// do without it. The master then joins anew, and copies theirs.
type Repair struct {
	Member
	// NewestLog is the log file of etcd's latest run. The runs of one pod share a folder.
	NewestLog func() string
	// StopEtcd stops etcd and its API server until the next pass, and DropData sets its data aside.
	StopEtcd, DropData func(context.Context, *phase.Pass) error
	// NewestSnapshot is the path of the master's latest snapshot, or "".
	NewestSnapshot func() string

	// runs holds the logs since etcd last answered.
	runs []string
	// idle is since when no etcd has been seen to run.
	idle, examined time.Time
	// damage is what the last examination found in the data of cluster.
	damage    string
	cluster   ledger.Identity
	comparing agent.Job[etcd.Agreement]
}

// CrashPhase is the phase for a member that does not start. It comes before the wait for that member.
func (r *Repair) CrashPhase() phase.Phase {
	return phase.Phase{Name: "etcd-data", Summary: "If etcd does not start: examine its data, and set it aside if it is damaged", Run: r.watchCrashes}
}

// ComparePhase is the phase for a member that runs.
func (r *Repair) ComparePhase() phase.Phase {
	r.comparing.Timeout, r.comparing.Retry = compareTimeout, compareRetry
	return phase.Phase{Name: "etcd-compare", Summary: "Compare etcd's data with the other members', and set it aside if it differs", Run: r.compare}
}

// withRun adds a log to those of the same pod.
func withRun(runs []string, log string) []string {
	if len(runs) == 0 || filepath.Dir(runs[0]) != filepath.Dir(log) {
		return []string{log}
	}
	if slices.Contains(runs, log) || len(runs) == suspectAfter {
		return runs
	}
	return append(runs, log)
}

func (r *Repair) forget() { r.runs, r.damage, r.idle, r.examined = nil, "", time.Time{}, time.Time{} }

func (r *Repair) watchCrashes(ctx context.Context, p *phase.Pass) error {
	// In a trial the new settings are the suspect, and going back is the cure.
	if p.Trial || p.DryRun || !etcd.HasData() || r.cluster != p.View.Cluster {
		r.forget()
		r.cluster = p.View.Cluster
		return nil
	}
	if r.idle.IsZero() || etcd.Running() {
		r.idle = time.Now()
	}
	r.runs = withRun(r.runs, r.NewestLog())
	suspect := len(r.runs) >= suspectAfter || time.Since(r.idle) >= idleTimeout
	if len(r.runs) == 1 && !suspect && r.damage == "" {
		return nil
	}
	pool, own, err := r.connect()
	if err != nil {
		return err
	}
	probe, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if _, err := own.Status(probe); err == nil {
		r.forget()
		return nil
	}
	if r.damage == "" && (!suspect || time.Since(r.examined) < examineEvery) {
		return nil
	}
	others := r.othersWithQuorum(ctx, p, pool)
	if r.damage == "" {
		if err := r.examine(ctx, p, pool, others); err != nil || r.damage == "" {
			return err
		}
	}
	return r.replace(ctx, p, r.damage, others)
}

func (r *Repair) examine(ctx context.Context, p *phase.Pass, pool *etcd.Pool, others []etcd.Voter) error {
	r.examined = time.Now()
	if err := r.StopEtcd(ctx, p); err != nil {
		return err
	}
	return p.Change("examine etcd's data, since etcd does not start", func() (err error) {
		r.damage, err = pool.FindDamage(ctx, etcd.Member{Name: p.Self.Node, Address: p.Self.Address}, healthy(others))
		return err
	})
}

// othersWithQuorum asks the other members how they are, through one that has a quorum. It is nil if none has.
func (r *Repair) othersWithQuorum(ctx context.Context, p *phase.Pass, pool *etcd.Pool) []etcd.Voter {
	for _, g := range p.View.Masters() {
		via, err := pool.At(g.Address)
		if err != nil || g.Unit == p.Self.Unit {
			continue
		}
		others, err := r.otherVoters(ctx, pool, via)
		if err == nil && !slices.ContainsFunc(others, func(v etcd.Voter) bool { return v.Healthy && v.Status.Cluster != p.View.Cluster.EtcdID }) {
			return others
		}
	}
	return nil
}

// canSpare reports whether the other members are a majority without this one.
func canSpare(others []etcd.Voter) bool { return len(healthy(others)) > (len(others)+1)/2 }

func (r *Repair) replace(ctx context.Context, p *phase.Pass, damage string, others []etcd.Voter) error {
	if canSpare(others) {
		r.Unit.Log.Warn("replace etcd's data, which is damaged: " + dump.RedactOutput(damage))
		r.damage = ""
		r.comparing.Reset()
		if err := r.DropData(ctx, p); err != nil {
			return err
		}
		return health.Busy(codeDamaged, "replacing etcd's damaged data with a copy from the other masters")
	}
	c := health.Blocked(codeDamaged, "etcd's data on this master is damaged: %.300s", dump.RedactOutput(damage))
	if len(p.View.Masters()) > 1 {
		return c.Healing().WithFix("start the other masters, and it is copied from them; if they are no majority, run the %s action on one of them", catalog.ActRecoverQuorum)
	}
	restore := "run " + string(p.Self.Unit) + " " + catalog.ActRestore + " " + catalog.ParamPath + "="
	if newest := r.NewestSnapshot(); newest != "" {
		return c.WithFix("no other master holds it, so go back to a backup, or to the newest snapshot with: %s", p.View.Command(restore+newest))
	}
	return c.WithFix("no other master holds it and there is no snapshot, so go back to a backup with: %s", p.View.Command(restore+"FILE "+catalog.ParamPassphraseFile+"=FILE"))
}

// compare trusts no alarm's report on which member is wrong: etcd may blame all that differ from its leader.
func (r *Repair) compare(ctx context.Context, p *phase.Pass) error {
	pool, own, err := r.connect()
	if err != nil || p.DryRun {
		return err
	}
	var alarms []etcd.Alarm
	// A member that does not answer is for the next phase to report.
	if s, err := own.Status(ctx); err == nil && s.HasErrors {
		alarms, _ = own.Alarms(ctx, etcd.Corrupt)
	}
	if alarms == nil && (p.Trial || len(p.View.Masters()) < 3) {
		return nil
	}
	inputs, period := r.NewestLog(), compareEvery
	if alarms != nil {
		inputs, period = "alarm", probeTimeout
	}
	found := r.comparing.Poll(ctx, r.Unit.Jobs, p, inputs, period, func(ctx context.Context) (etcd.Agreement, error) {
		others, err := r.otherVoters(ctx, pool, own)
		if err != nil {
			return etcd.Undecided, err
		}
		if len(healthy(others)) == 0 {
			return etcd.Undecided, errors.New("no other member answers")
		}
		return pool.Compare(ctx, own, healthy(others))
	}).Value
	switch {
	case found == etcd.Outvoted:
		return r.replace(ctx, p, etcd.Differs, r.othersWithQuorum(ctx, p, pool))
	case alarms == nil:
		return nil
	case found == etcd.Agreed:
		r.comparing.Reset()
		return p.Change("disarm etcd's CORRUPT alarm, since the members that run hold the same data", func() error { return own.Disarm(ctx, alarms) })
	}
	return health.Blocked(codeMembersDiffer, "etcd's CORRUPT alarm stops all reads and writes").Healing().
		WithFix("a member that two others contradict replaces its own data; if this lasts, run the %s action with a snapshot or a backup", catalog.ActRestore)
}
