package simulation

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"coven/master-agent/internal/addons"
	"coven/master-agent/internal/ceph"
	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/leader"
	"coven/master-agent/internal/membership"
	"coven/master-agent/internal/removal"
	"coven/master-agent/internal/rollout"
	"coven/master-agent/internal/rotation"
	"coven/shared/catalog"
	"coven/shared/ledger"
)

// leaseTime is how long the lease of a leader that has died keeps others from leading.
const leaseTime = 8 * time.Second

// term is one master's time as the leader, with the real components of its duties.
type term struct {
	a      *unitAgent
	ctx    context.Context
	cancel func()

	api     kubeClient
	members *membership.Members
	fences  ceph.Fences
	remover *removal.Remover
	turns   rollout.Turns
	trials  addons.Trials
	rotator rotation.Rotator
}

// elect ends a term whose leader has lost its lease, and begins the next. The new leader's ledger may be old.
func (w *world) elect(c *cluster) {
	mayLead := func(m *machine) bool {
		return m.hasAgent() && w.quorumAt(m) == c && leader.MayLead(m.agent.View(), m.Unit, folder{m.agent}.Data(), m.agent.lost, w.now)
	}
	if t := c.term; t != nil && (t.a.m.agent != t.a || !mayLead(t.a.m) || w.faulty && w.chance(1)) {
		t.cancel()
		c.term, c.nextElection = nil, w.now.Add(time.Duration(w.rand.Int64N(int64(leaseTime))))
	}
	if c.term != nil || w.now.Before(c.nextElection) {
		return
	}
	if m := pick(w, w.machines, mayLead); m != nil {
		w.log("%s leads", m)
		c.term = newTerm(m.agent)
	}
}

func newTerm(a *unitAgent) *term {
	w := a.w
	t := &term{a: a, api: kubeClient{w, a.m}, members: a.members()}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.fences = ceph.Fences{Ledger: a.writer, Blocklist: blocklist{w}, Change: a.change, Lock: &lock{w: w}, Attached: t.api.attached,
		OutOfService: func(name string) bool { return w.kube.node(name).outOfService }}
	t.remover = &removal.Remover{
		Ledger: a.writer, Nodes: t.api, HasNode: func(name string) bool { return w.kube.nodes[name] != nil }, Attached: t.api.attached,
		LeaveEtcd: t.members.Remove, RecordFence: t.fences.Record, ShutOut: t.api.shutOut, Change: a.change, Now: w.clock,
	}
	t.turns = rollout.Turns{Ledger: a.writer, Nodes: t.api, Cordoned: func(name string) bool { return w.kube.node(name).cordoned }, Probe: t.probe, Change: a.change, Now: w.clock}
	t.trials = addons.Trials{Self: a.m.Unit, Ledger: a.writer, Cluster: addonCluster{&lock{w: w}, t.api}, Change: a.change}
	t.rotator = rotation.Rotator{Ledger: a.writer, Keys: keyring{w, a.m}, Cluster: storedData{t.api}, Change: a.change, Now: w.clock}
	return t
}

// startDuty starts one of the leader's goroutines.
func (t *term) startDuty() {
	a, w := t.a, t.a.w
	if a.m.agent != a {
		return
	}
	switch n := w.rand.IntN(10); {
	case n < 6:
		w.start(t.ctx, a.m, "round", t.round)
	case n < 7:
		w.start(t.ctx, a.m, "sync", func(ctx context.Context) { _ = a.writer.Sync(ctx, nil) })
	case n < 8:
		w.start(t.ctx, a.m, "lift", func(ctx context.Context) { _ = t.fences.Lift(ctx) })
	default:
		w.start(t.ctx, a.m, "volumes", func(ctx context.Context) { _ = t.serveVolume(ctx) })
	}
}

// round follows the master's list of duties. What fails is tried again in the next round.
func (t *term) round(ctx context.Context) {
	_ = t.remover.Sweep(ctx)
	_ = t.members.DropStalledLearner(ctx, t.a.lost)
	t.remover.Advance(ctx)
	t.turns.Tend(ctx)
	_ = t.trials.Advance(ctx, t.a.lost)
	_, _ = t.rotator.Advance(ctx, t.a.lost)
	t.turns.Give(ctx, t.a.lost)
}

func (t *term) probe(ctx context.Context) (masters []rollout.MasterHealth, err error) {
	members, err := t.a.etcd.Members(ctx, t.a.m.Address)
	for _, v := range t.a.etcd.Voters(ctx, members) {
		masters = append(masters, rollout.MasterHealth{Voter: v, APIReady: v.Healthy})
	}
	return masters, err
}

// addonCluster has add-ons that take a few tries to roll out, and fail on some flags.
type addonCluster struct {
	sync.Locker
	api kubeClient
}

func (c addonCluster) Try(_ context.Context, _ ledger.Ledger, _, tried ledger.Addons) (outcomes []addons.Outcome) {
	for _, name := range []string{"kube-proxy", "coredns"} {
		outcomes = append(outcomes, addons.Outcome{Addon: name, Err: c.api.do(func() error {
			switch {
			case c.api.w.chance(25):
				return errors.New("waiting for its pods")
			case name == "kube-proxy" && strings.HasSuffix(tried.Master.Options[catalog.OptProxyArgs], breaksAddons):
				return kube.AsFailure(apierrors.NewBadRequest("a pod fails"))
			}
			return nil
		})})
	}
	return outcomes
}

func (addonCluster) ReloadGood(context.Context, ledger.Ledger, ledger.Addons, ledger.Addons) error {
	return nil
}
func (addonCluster) DropSurplus(context.Context, ledger.Ledger, ledger.Addons, ...ledger.Addons) error {
	return nil
}
