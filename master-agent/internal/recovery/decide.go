package recovery

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"coven/master-agent/internal/ceph"
	"coven/master-agent/internal/etcd"
	"coven/shared/backup"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// Kind is a way to bring a cluster back.
type Kind int

// The kinds.
const (
	// FromSaved restores a backup or a snapshot on one of the cluster's masters.
	FromSaved Kind = iota
	// FromOwnData makes one master's data the cluster's, after etcd has lost its quorum.
	FromOwnData
	// OnNewMachine restores a backup after all masters are lost.
	OnNewMachine
)

// Request is what an operator asks for.
type Request struct {
	Kind Kind
	// Self is the master that is to hold the restored data.
	Self ledger.Unit
	// Lost names the units that the operator declares gone for good.
	Lost []ledger.Unit
	// Force allows a restore while etcd works. Path names what is restored, for a message.
	Force bool
	Path  string
}

// Observed is what is left of the cluster.
type Observed struct {
	Survivors backup.Survivors
	// Members has the status of each master's etcd that answered.
	Members map[ledger.Unit]etcd.Status
	// Quorum is set if etcd has one.
	Quorum bool
	// Data is this machine's.
	Data etcd.Data
}

// Decide refuses a restore that could leave two control planes running, or that would lose
// writes unasked. Otherwise it returns the units that the restore removes.
func Decide(r Request, o Observed) (lost []ledger.Unit, err error) {
	if r.Kind == OnNewMachine {
		return allLost(r, o)
	}
	if lost, err = namedLost(r, o); err != nil {
		return nil, err
	}
	switch {
	case r.Kind == FromSaved && o.Quorum && !r.Force:
		return nil, fmt.Errorf("etcd works, and a restore undoes every write since %s was saved; if that is what you want, add %s=true", r.Path, catalog.ParamForce)
	case r.Kind == FromSaved:
		return lost, nil
	case o.Quorum || o.hasLeader():
		return nil, errors.New("etcd has its quorum, so there is nothing to recover; take a dead master out with remove-unit --force")
	case !o.Data.Of(o.Survivors.Newest.Cluster):
		return nil, fmt.Errorf("%s lacks the cluster's data; run this on another master, or run the %s action", r.Self, catalog.ActRestore)
	}
	// A member that does not run cannot be compared with the others, so choosing it is left to the operator.
	if own, runs := o.Members[r.Self]; runs {
		for _, g := range o.Survivors.Newest.Masters() {
			if s := o.Members[g.Unit]; !s.Learner && s.Committed > own.Committed {
				return nil, fmt.Errorf("%s holds later writes than %s; run this there", g.Unit, r.Self)
			}
		}
	}
	return lost, nil
}

// namedLost checks that the operator has named exactly the masters that are silent. Silence
// alone proves nothing, so no master is removed that the operator has not named.
func namedLost(r Request, o Observed) (lost []ledger.Unit, err error) {
	l := o.Survivors.Newest
	for _, unit := range r.Lost {
		if l.IsRevoked(unit) {
			continue
		}
		g, err := l.Find(unit)
		switch {
		case err != nil:
			return nil, err
		case g.Role != catalog.Master:
			return nil, fmt.Errorf("%s is no master; leave it out, and remove it afterwards", unit)
		case unit == r.Self || o.Survivors.Answers(unit):
			return nil, fmt.Errorf("%s is not lost, since it answers; leave it out", unit)
		}
		if err := o.checkDown(unit); err != nil {
			return nil, err
		}
		lost = append(lost, unit)
	}
	var silent []string
	for _, g := range l.Masters() {
		if g.Unit != r.Self && !o.Survivors.Answers(g.Unit) {
			silent = append(silent, string(g.Unit))
		}
	}
	if slices.ContainsFunc(silent, func(unit string) bool { return !slices.Contains(lost, ledger.Unit(unit)) }) {
		return nil, fmt.Errorf("no answer from %s; start what can be started, or make sure that the machines are off for good and add %s=%s",
			strings.Join(silent, ", "), catalog.ParamLost, strings.Join(silent, ","))
	}
	return lost, nil
}

func allLost(r Request, o Observed) ([]ledger.Unit, error) {
	lost := slices.Clone(r.Lost)
	for _, g := range o.Survivors.Newest.Masters() {
		if o.Survivors.Answers(g.Unit) {
			return nil, fmt.Errorf("%s still answers, so there could be two control planes; run the restore action there, or switch its machine off", g.Unit)
		}
		if err := o.checkDown(g.Unit); err != nil {
			return nil, err
		}
		lost = append(lost, g.Unit)
	}
	return lost, nil
}

// hasLeader is a second sign of a quorum, for when the one call that looks for it has timed out.
func (o Observed) hasLeader() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(o.Members)), func(s etcd.Status) bool {
		return s.Leader != 0 && s.Cluster == o.Survivors.Newest.Cluster.EtcdID
	})
}

// checkDown refuses a master whose etcd has outlived its agent, and so would never hear of the restore.
func (o Observed) checkDown(unit ledger.Unit) error {
	if _, runs := o.Members[unit]; runs {
		return fmt.Errorf("the etcd of %s still runs, so there could be two control planes; start its agent, or switch its machine off", unit)
	}
	return nil
}

func fencesFor(v relation.View, lost []ledger.Unit) (fences []ledger.Fence) {
	for _, g := range v.Nodes() {
		if slices.Contains(lost, g.Unit) {
			f, _ := ceph.NewFence(v, g)
			fences = append(fences, f)
		}
	}
	return fences
}

// NextLedger returns the ledger of the restored cluster, with notes on what it could not keep.
func NextLedger(newest ledger.Ledger, r ledger.Restoration) (ledger.Ledger, []string, error) {
	next, notes, err := ledger.Restore(newest, r)
	if err != nil {
		return next, nil, fmt.Errorf("cannot restore: %w", err)
	}
	if g, _ := next.Grant(r.Self); g.Role != catalog.Master || !g.Alive() {
		return next, nil, fmt.Errorf("cannot restore on %s, which is no master that stays; use another unit", r.Self)
	}
	return next, notes, nil
}
