// Package rollout is the leader's side of a rollout: it gives and ends turns, and drains for them.
//
// NextTurn, CheckMasters and Tend make every decision, and do no I/O. Turns carries them out.
package rollout

import (
	"context"
	"errors"
	"time"

	"coven/master-agent/internal/kube"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// maxReportedTurns keeps the leader's record within relation.MaxRecordBytes.
const maxReportedTurns = 4

// Ledger reads and changes the ledger.
type Ledger interface {
	View() relation.View
	Commit(context.Context, ledger.Change) error
}

// Nodes cordons and drains Kubernetes Nodes.
type Nodes interface {
	CordonTemporarily(ctx context.Context, node string) error
	Uncordon(ctx context.Context, node string) error
	Drain(ctx context.Context, node string, allowed kube.Loss) error
}

// Turns is the leader's duty of giving and ending turns. All its state is in the ledger, so any leader can go on.
type Turns struct {
	Ledger Ledger
	Nodes  Nodes
	// Cordoned reports whether Coven has cordoned a Node.
	Cordoned func(node string) bool
	// Probe asks the voting masters how they are, since their records may be seconds old.
	Probe  func(context.Context) ([]MasterHealth, error)
	Change kube.Changer
	Now    func() time.Time
}

// Tend drains for the turns that need it, and ends those that are over. It returns what holds up the drains.
func (ts Turns) Tend(ctx context.Context) (progress []relation.Progress) {
	for _, t := range ts.Ledger.View().Rollout.Turns {
		if err := ts.tend(ctx, t.Unit); err != nil && !errors.Is(err, ledger.ErrChanged) && len(progress) < maxReportedTurns {
			progress = append(progress, relation.Progress{Unit: t.Unit, Message: relation.Brief(err)})
		}
	}
	return progress
}

func (ts Turns) tend(ctx context.Context, unit ledger.Unit) error {
	v := ts.Ledger.View()
	t, holds := v.Turn(unit)
	if !holds {
		return nil
	}
	g, _ := v.Grant(unit)
	var drained Drained
	d := Tend(v, t, nil, ts.Now())
	if d.Action == Drain {
		if drained.Err = ts.Nodes.CordonTemporarily(ctx, g.Node); drained.Err == nil {
			drained.Err = ts.Nodes.Drain(ctx, g.Node, kube.LoseScratch)
		}
		// A drain that was cut short has not failed.
		if ctx.Err() != nil {
			return drained.Err
		}
		d = Tend(v, t, &drained, ts.Now())
	}
	switch d.Action {
	case Proceed:
		t.DrainBy = time.Time{}
		return ts.commit(ctx, v, "let "+string(unit)+" go on, as it is drained", func(r *ledger.Rollout) { r.Put(t) })
	case End:
		if t.Drain != "" && g.Alive() {
			if err := ts.Nodes.Uncordon(ctx, g.Node); err != nil {
				return err
			}
		}
		what := "end the turn of " + string(unit)
		if d.Halt.Cause != "" {
			what += ", and halt: " + d.Halt.Cause
		}
		return ts.commit(ctx, v, what, func(r *ledger.Rollout) { r.End(unit); r.Stop(d.Halt) })
	}
	return drained.Err
}

// Give gives a turn to each node that may go now, and returns what holds up the next. retry
// is set if that is a failed call or probe, and not something in the records.
func (ts Turns) Give(ctx context.Context, lost func(ledger.Unit) bool) (obstacle string, retry bool) {
	err := ts.uncordonUnused(ctx)
	for err == nil && ctx.Err() == nil {
		v := ts.Ledger.View()
		unit, step, why := NextTurn(v, lost)
		if unit == "" {
			return why, false
		}
		err = ts.give(ctx, v, ledger.Turn{Unit: unit, Step: step, Since: v.Version})
	}
	if errors.Is(err, ledger.ErrChanged) {
		return "", true
	}
	return relation.Brief(err), true
}

func (ts Turns) give(ctx context.Context, v relation.View, t ledger.Turn) error {
	if g, _ := v.Grant(t.Unit); g.Role == catalog.Master {
		masters, err := ts.Probe(ctx)
		if err == nil {
			err = CheckMasters(v.Ledger, g, t.Step, masters)
		}
		if err != nil {
			return err
		}
	}
	if t.Drain != "" {
		t.DrainBy = ts.Now().Add(v.Spec.DrainTimeout(t.Unit.App())).UTC()
	}
	return ts.commit(ctx, v, "give the turn to "+string(t.Unit), func(r *ledger.Rollout) { r.Put(t) })
}

// uncordonUnused uncordons the nodes whose turns a restore has discarded, or whose removal was called off.
func (ts Turns) uncordonUnused(ctx context.Context) (err error) {
	v := ts.Ledger.View()
	for _, g := range v.Nodes() {
		if _, holds := v.Turn(g.Unit); !holds && g.Alive() && ts.Cordoned(g.Node) {
			err = errors.Join(err, ts.Nodes.Uncordon(ctx, g.Node))
		}
	}
	return err
}

func (ts Turns) commit(ctx context.Context, v relation.View, what string, edit func(*ledger.Rollout)) error {
	return ts.Change(what, func() error { return ts.Ledger.Commit(ctx, ledger.RolloutChange(v.Version, edit)) })
}
