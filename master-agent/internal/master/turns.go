package master

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"coven/master-agent/internal/kube"
	"coven/shared/catalog"
	"coven/shared/node/apiproxy"
	"coven/shared/pki"
	"coven/shared/relation"
)

// roll takes the rollout as far as it can go now, and returns what it waits for.
// All its state is in the ledger, so a new leader goes on from the top.
func (l *leader) roll(ctx context.Context) (waits string, busy bool) {
	for _, t := range l.Store.Ledger().Rollout.Turns {
		if err := l.tendTurn(ctx, t.Unit); err != nil {
			waits = cmp.Or(waits, err.Error())
		}
	}
	if err := l.rollAddons(ctx); err != nil {
		waits = cmp.Or(waits, err.Error())
	}
	for ctx.Err() == nil {
		v := l.Store.View()
		unit, step, why := v.NextTurn(l.lost)
		if unit != "" {
			err := l.grant(ctx, v, unit, step)
			if err == nil {
				continue
			}
			why = err.Error()
		}
		waits = cmp.Or(waits, why)
		break
	}
	r := l.Store.Ledger().Rollout
	return fmt.Sprintf("%.*s", maxDepartureLength, waits), waits != "" || len(r.Turns) > 0 || r.Trial != nil
}

func (l *leader) lost(unit relation.Unit) bool { return !slices.Contains(l.Alive(), unit) }

var errOvertaken = errors.New("the ledger has just changed")

// decide commits what was decided on a view, unless the ledger has moved on since.
func (l *leader) decide(ctx context.Context, v relation.View, what string, edit func(*relation.Rollout)) error {
	return l.change(what, func() error {
		return l.commit(ctx, func(now relation.Ledger) (relation.Ledger, error) {
			if now.Version != v.Version {
				return now, errOvertaken
			}
			return now.Roll(edit)
		})
	})
}

func (l *leader) grant(ctx context.Context, v relation.View, unit relation.Unit, step relation.Step) error {
	g, _ := v.Grant(unit)
	if g.Role == catalog.Master && v.Records[unit].Rollout.Healthy {
		if err := l.checkOthers(ctx, v, g); err != nil {
			return err
		}
	}
	t := relation.Turn{Unit: unit, Step: step, Since: v.Version}
	if step.Drain != "" {
		closed, err := l.held.kube.Cordoned(ctx, g.Node)
		if err != nil {
			return fmt.Errorf("cannot look at node %s: %w", g.Node, err)
		}
		t.Cordoned, t.DrainBy = !closed, time.Now().Add(v.Spec.DrainTimeout(unit.App())).UTC()
	}
	return l.decide(ctx, v, "give the turn to "+string(unit), func(r *relation.Rollout) { r.Put(t) })
}

// checkOthers asks the masters that are to serve meanwhile: their records may be seconds old.
func (l *leader) checkOthers(ctx context.Context, v relation.View, going relation.Grant) error {
	members, err := l.etcd.Members(ctx)
	if err != nil {
		return err
	}
	trust, err := pki.Trust(l.held.Kubernetes.PEM)
	if err != nil {
		return err
	}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}}
	for _, voter := range l.held.etcd.Voters(ctx, members) {
		g, _ := masterAt(v.Ledger, voter.Address)
		switch {
		case g.Unit == going.Unit:
		case !voter.Healthy:
			return fmt.Errorf("the etcd of %s is not healthy", nameOf(v.Ledger, voter.Member))
		case g.Life != relation.Alive:
			return fmt.Errorf("%s is leaving", g.Unit)
		case apiproxy.Probe(ctx, client, g.APIServer().String()) != nil:
			return fmt.Errorf("the API server of %s is not ready", nameOf(v.Ledger, voter.Member))
		}
	}
	return nil
}

// tendTurn drains for a turn, and ends it on the node's word.
func (l *leader) tendTurn(ctx context.Context, unit relation.Unit) error {
	v := l.Store.View()
	t, holds := v.Turn(unit)
	g, _ := v.Grant(unit)
	bag := v.Records[unit].Rollout
	_, halted := v.Halted()
	switch {
	case !holds:
		return nil
	case bag != nil && bag.Ended == t.Since && bag.Failure != "":
		return l.endTurn(ctx, v, t, fmt.Sprintf("%s went back to its last good files, since %s", unit, bag.Failure))
	case bag != nil && bag.Ended == t.Since:
		return l.endTurn(ctx, v, t, "")
	case t.DrainBy.IsZero():
		return nil
	// The node has not begun while it is drained, so these are safe without its word.
	case halted || t.To.Revision != v.Spec.Revision:
		return l.endTurn(ctx, v, t, "")
	}
	err := l.held.kube.Drain(ctx, g.Node, kube.LoseScratch)
	switch {
	case err == nil:
		t.DrainBy = time.Time{}
		return l.decide(ctx, v, "let "+string(unit)+" go on, as it is drained", func(r *relation.Rollout) { r.Put(t) })
	case errors.Is(err, kube.ErrWouldLose):
		return l.endTurn(ctx, v, t, fmt.Sprintf("cannot drain %s: %v, in the %s action", g.Node, err, catalog.ActPause))
	case time.Now().After(t.DrainBy) && ctx.Err() == nil:
		return l.endTurn(ctx, v, t, fmt.Sprintf("cannot drain %s in %s: %v", g.Node, v.Spec.DrainTimeout(unit.App()), err))
	}
	return fmt.Errorf("draining %s: %w", g.Node, err)
}

// endTurn halts the rollout too, if there is a failure.
func (l *leader) endTurn(ctx context.Context, v relation.View, t relation.Turn, failure string) error {
	if g, _ := v.Grant(t.Unit); t.Cordoned && g.Life == relation.Alive {
		if err := l.held.kube.Cordon(ctx, g.Node, false); err != nil && !kube.IsNotFound(err) {
			return fmt.Errorf("cannot open node %s again: %w", g.Node, err)
		}
	}
	what := "end the turn of " + string(t.Unit)
	// A failure on a spec that was replaced meanwhile says nothing of the new one.
	halts := failure != "" && (t.OnlyRenews() || t.To.Revision == v.Spec.Revision)
	if halts {
		what += ", and halt: " + failure
	}
	return l.decide(ctx, v, what, func(r *relation.Rollout) {
		if r.End(t.Unit); halts {
			r.Halt = relation.Halt{Revision: v.Spec.Revision, Unit: t.Unit, Cause: failure, Renewal: t.OnlyRenews()}
		}
	})
}
