package master

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"coven/master-agent/internal/controlplane"
	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/membership"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/node/apiproxy"
	"coven/shared/pki"
	"coven/shared/relation"
)

// roll takes the rollout as far as it can go now, and returns what it waits for.
// All its state is in the ledger, so a new leader goes on from the top.
func (l *leader) roll(ctx context.Context) (w relation.Waits, busy bool) {
	alive := sets.New(l.Alive()...)
	lost := func(unit ledger.Unit) bool { return !alive.Has(unit) }
	brief := func(err error) string { return fmt.Sprintf("%.*s", maxDepartureLength, err) }
	for _, t := range l.Store.Ledger().Rollout.Turns {
		if err := l.tendTurn(ctx, t.Unit); err != nil && !errors.Is(err, errOvertaken) && len(w.Turns) < maxTurnWords {
			w.Turns = append(w.Turns, relation.Progress{Unit: t.Unit, Message: brief(err)})
		}
	}
	if err := l.rollAddons(ctx, lost); err != nil {
		w.Addons = brief(err)
	}
	err := l.reopenStrays(ctx)
	for err == nil && ctx.Err() == nil {
		v := l.Store.View()
		unit, step, why := v.NextTurn(lost)
		if w.Obstacle = why; unit == "" {
			break
		}
		err = l.grant(ctx, v, unit, step)
	}
	if err != nil && !errors.Is(err, errOvertaken) {
		w.Obstacle = brief(err)
	}
	r := l.Store.Ledger().Rollout
	return w, err != nil || w.Addons != "" || len(r.Turns) > 0 || r.Trial != nil
}

// maxTurnWords keeps the leader's record within relation.MaxRecordBytes.
const maxTurnWords = 4

// reopenStrays opens the nodes whose turns a restore has done away with, or whose removal was called off.
func (l *leader) reopenStrays(ctx context.Context) (err error) {
	current := l.Store.Ledger()
	for _, g := range current.Nodes() {
		if _, holds := current.Turn(g.Unit); !holds && g.Alive() && l.nodes.Closed(g.Node) {
			err = errors.Join(err, l.keys.Kube.Reopen(ctx, g.Node))
		}
	}
	return err
}

var errOvertaken = errors.New("the ledger has just changed")

// decide commits what was decided on a view, unless the ledger has moved on since.
func (l *leader) decide(ctx context.Context, v relation.View, what string, edit func(*ledger.Rollout)) error {
	return l.change(what, func() error {
		return l.commit(ctx, func(now ledger.Ledger) (ledger.Ledger, error) {
			if now.Version != v.Version {
				return now, errOvertaken
			}
			return ledger.EditRollout(now, edit)
		})
	})
}

func (l *leader) grant(ctx context.Context, v relation.View, unit ledger.Unit, step ledger.Step) error {
	g, _ := v.Grant(unit)
	if g.Role == catalog.Master {
		if err := l.checkOthers(ctx, v, g, step); err != nil {
			return err
		}
	}
	t := ledger.Turn{Unit: unit, Step: step, Since: v.Version}
	if step.Drain != "" {
		t.DrainBy = time.Now().Add(v.Spec.DrainTimeout(unit.App())).UTC()
	}
	return l.decide(ctx, v, "give the turn to "+string(unit), func(r *ledger.Rollout) { r.Put(t) })
}

// checkOthers asks the masters that are to serve meanwhile: their records may be
// seconds old. What is down on the master that goes costs nothing more to restart.
func (l *leader) checkOthers(ctx context.Context, v relation.View, going ledger.Grant, step ledger.Step) error {
	members, err := l.etcd.Members(ctx)
	if err != nil {
		return err
	}
	trust, err := pki.Trust(l.keys.Authority.Kubernetes.PEM)
	if err != nil {
		return err
	}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}}
	ready := func(g ledger.Grant) bool { return apiproxy.Probe(ctx, client, g.APIServer().String()) == nil }
	// A renewal whose rehearsal failed names no restart, and may have them all.
	restarts := func(pod string) bool {
		return slices.Contains(step.Restarts, pod) || step.To.Renewal != step.From.Renewal
	}
	voters := l.keys.Etcd.Voters(ctx, members)
	costsVote := restarts(controlplane.Etcd) && slices.ContainsFunc(voters, func(m etcd.Voter) bool { return m.Address == going.Address && m.Healthy })
	costsServer := restarts(controlplane.APIServer) && ready(going)
	for _, voter := range voters {
		g, _ := membership.MasterAt(v.Ledger, voter.Address)
		switch {
		case g.Unit == going.Unit:
		case costsVote && !voter.Healthy:
			return fmt.Errorf("the etcd of %s is not healthy", membership.NameOf(v.Ledger, voter.Member))
		case g.Removal != "":
			return fmt.Errorf("%s is leaving", g.Unit)
		case costsServer && !ready(g):
			return fmt.Errorf("the API server of %s is not ready", membership.NameOf(v.Ledger, voter.Member))
		}
	}
	return nil
}

// tendTurn drains for a turn, and ends it on the node's word.
func (l *leader) tendTurn(ctx context.Context, unit ledger.Unit) error {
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
	err := l.keys.Kube.Close(ctx, g.Node)
	if err == nil {
		err = l.keys.Kube.Drain(ctx, g.Node, kube.LoseScratch)
	}
	switch {
	case err == nil:
		t.DrainBy = time.Time{}
		return l.decide(ctx, v, "let "+string(unit)+" go on, as it is drained", func(r *ledger.Rollout) { r.Put(t) })
	case errors.Is(err, kube.ErrWouldLose):
		return l.endTurn(ctx, v, t, fmt.Sprintf("cannot drain %s: %v, in the %s action", g.Node, err, catalog.ActPause))
	case time.Now().After(t.DrainBy) && ctx.Err() == nil:
		return l.endTurn(ctx, v, t, fmt.Sprintf("cannot drain %s in %s: %v", g.Node, v.Spec.DrainTimeout(unit.App()), err))
	}
	return err
}

// endTurn halts the rollout too, if there is a failure.
func (l *leader) endTurn(ctx context.Context, v relation.View, t ledger.Turn, failure string) error {
	if g, _ := v.Grant(t.Unit); t.Drain != "" && g.Alive() {
		if err := l.keys.Kube.Reopen(ctx, g.Node); err != nil {
			return err
		}
	}
	what := "end the turn of " + string(t.Unit)
	// A failure on a spec that was replaced meanwhile says nothing of the new one.
	halts := failure != "" && (t.OnlyRenews() || t.To.Revision == v.Spec.Revision)
	if halts {
		what += ", and halt: " + failure
	}
	return l.decide(ctx, v, what, func(r *ledger.Rollout) {
		if r.End(t.Unit); halts {
			r.Halt = ledger.Halt{Revision: v.Spec.Revision, Unit: t.Unit, Cause: failure, Renewal: t.OnlyRenews(), Upgrade: t.From.Payloads != t.To.Payloads}
		}
	})
}
