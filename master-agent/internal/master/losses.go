package master

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/losses"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/shared/payload"
	"coven/shared/spec"
)

// losses tells what a proposal would delete or switch off. It changes nothing,
// and answers while etcd or the API is down, since the change may be their repair.
func (m *master) losses(ctx context.Context, _ agent.Caller, q api.LossQuery) ([]string, error) {
	keys, err := m.secrets.Founded()
	if err != nil {
		return nil, err
	}
	q.Proposal = ledger.KeySecrets(m.Store.Ledger(), q.Proposal, keys.SecretKey())
	now, next, err := m.tryProposal(q.Proposal)
	if err != nil {
		return nil, err
	}
	if _, _, err := m.secrets.OwnEtcd(); err == nil && q.Depart != nil {
		checking, cancel := context.WithTimeout(ctx, kube.Timeout)
		defer cancel()
		if err := m.members(keys).CheckDepartures(checking, next); api.IsFinal(err) {
			return nil, err
		}
	}
	// Of all options, only the kubelet's configuration can call for a drain.
	nodes := slices.DeleteFunc(followers(next), func(g ledger.Grant) bool {
		return reflect.DeepEqual(now.Spec.Kubelet(g.Unit.App()).Config, next.Spec.Kubelet(g.Unit.App()).Config)
	})
	d := disruption(now, next, q.Depart, m.planUnits(ctx, next, nodes, q.Secrets))
	if q.Kubernetes != "" {
		running, err := node.Payload(now.Spec.Payload)
		if err != nil || !payload.SameMinor(running.Kubernetes, q.Kubernetes) {
			for _, g := range followers(next) {
				d.Drained[g.Node] = true
			}
		}
	}
	return m.listLosses(ctx, m.changeTo(now, next, q.Secrets), d), nil
}

// changeTo gathers the values of both ledgers' secret options.
func (m *master) changeTo(now, next ledger.Ledger, given spec.Secrets) losses.Change {
	c := losses.Change{Now: now, Next: next, Secrets: spec.Secrets{}}
	for _, ref := range slices.Concat(now.Spec.Refs(), next.Spec.Refs()) {
		if value, held := m.Held(ref); held {
			c.Secrets[ref] = value
		}
	}
	maps.Copy(c.Secrets, given)
	return c
}

func (m *master) listLosses(ctx context.Context, c losses.Change, d kube.Disruption) []string {
	list := slices.Concat(c.OfOptions(), c.OfRelations())
	if len(d.Removed)+len(d.Drained)+len(d.Tainted) == 0 && !d.CephRemoved {
		return list
	}
	ctx, cancel := context.WithTimeout(ctx, dutyTimeout)
	defer cancel()
	var ofPods []string
	keys, err := m.secrets.Founded()
	if err == nil {
		ofPods, err = keys.Kube.Losses(ctx, d)
	}
	if err != nil {
		return append(list, fmt.Sprintf("evict pods, and what goes with them is not known: %v", api.Cause(err)))
	}
	return append(list, ofPods...)
}

// disruption works out which nodes lose pods: to a removal, a new taint or a rollout's drain.
func disruption(now, next ledger.Ledger, depart *ledger.Departure, plans []api.UnitPlan) kube.Disruption {
	d := kube.Disruption{Removed: map[string]bool{}, Drained: map[string]bool{}, Tainted: map[string][]catalog.Taint{}}
	for _, g := range next.Grants {
		leaves := depart != nil && slices.Contains(depart.Units, g.Unit)
		if leaves && g.Role.IsNode() {
			d.Removed[g.Node] = true
		}
		d.CephRemoved = d.CephRemoved || leaves && now.Storage != nil && now.Storage.Provider == g.Unit
		if taints := newEvictingTaints(now.Spec, next.Spec, g.Unit.App()); taints != nil {
			d.Tainted[g.Node] = taints
		}
	}
	for _, p := range plans {
		if g, _ := next.Grant(p.Unit); p.Drain != "" {
			d.Drained[g.Node] = true
		}
	}
	return d
}

// applyOrHold carries out a proposal. Juju cannot ask the operator, so options
// from it that would lose something are held for the apply action.
func (m *master) applyOrHold(l ledger.Ledger, p ledger.Proposal) (ledger.Ledger, error) {
	next, err := ledger.Apply(l, p)
	if err != nil || !l.Juju || p.Configure == nil {
		return next, err
	}
	change := m.changeTo(l, next, p.Secrets)
	if evictsPods(l, next, p.Configure.App) || len(change.OfOptions())+len(change.OfRelations()) > 0 {
		p.Hold = true
		return ledger.Apply(l, p)
	}
	return next, nil
}

// evictsPods reports whether an application's new options take pods off its nodes, by a taint or a drain.
func evictsPods(now, next ledger.Ledger, app string) bool {
	hasNodes := slices.ContainsFunc(now.Nodes(), func(g ledger.Grant) bool { return g.Unit.App() == app })
	return hasNodes && (newEvictingTaints(now.Spec, next.Spec, app) != nil || node.NeedsDrain(now.Spec.Kubelet(app).Config, next.Spec.Kubelet(app).Config))
}

// refuseLosses is for an action, which cannot ask either.
func (m *master) refuseLosses(ctx context.Context, p ledger.Proposal) error {
	list, err := m.losses(ctx, agent.Caller{}, api.LossQuery{Proposal: p})
	if err == nil && len(list) > 0 {
		err = fmt.Errorf("nothing was changed, since this would %s; pass %s=true to go on", strings.Join(list, "; "), catalog.ParamForce)
	}
	return err
}

// allowedLoss is what the operator lets a pause destroy.
func allowedLoss(r api.Cordon) kube.Loss {
	switch {
	case r.Force:
		return kube.LosePods
	case r.DeleteEmptyDir:
		return kube.LoseScratch
	}
	return kube.LoseNothing
}
