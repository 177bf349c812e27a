package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"time"

	"coven/master-agent/internal/commit"
	"coven/master-agent/internal/controlplane"
	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/membership"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/ledger"
	noderollout "coven/shared/node/rollout"
	"coven/shared/relation"
	"coven/shared/spec"
)

// restartTime is how long etcd or a kubelet is down for a restart.
const restartTime = 8 * time.Second

// unitAgent is one run of a unit's agent. It is the Store, Folder, Pods and Machine of the real components.
type unitAgent struct {
	w *world
	m *machine

	store    *relation.Store
	heard    map[ledger.Unit]time.Time
	gossip   ledger.KeyUse
	caughtUp bool
	pacer    *noderollout.Pacer
	// busy is the lock that keeps passes and restores apart.
	busy   lock
	etcd   etcdClient
	joiner *membership.Joiner
	writer *commit.Writer
}

var quiet = slog.New(slog.DiscardHandler)

func (w *world) startAgent(m *machine) {
	if m.hasAgent() || !m.on || m.disk.ledger == nil {
		return
	}
	a := &unitAgent{w: w, m: m, store: must(relation.NewStore(ledger.KeyOf(modelKey), m.disk.ledger)), heard: map[ledger.Unit]time.Time{}, busy: lock{w: w}, etcd: etcdClient{w, m}}
	if m.disk.record != nil {
		// It is refused if the unit was removed.
		_ = a.store.MergeRecord(m.disk.record)
	}
	a.pacer = &noderollout.Pacer{Machine: a, Guard: noderollout.NoGuard{}, Storage: m, Log: quiet, Now: w.clock}
	a.writer = &commit.Writer{Store: a, Log: quiet, Connect: func() (commit.Etcd, commit.Signer, error) { return a.etcd, keyring{w, m}, nil }}
	a.joiner = &membership.Joiner{
		Store: a, Folder: folder{a}, Pods: pods{a}, Health: pods{a}, Now: w.clock, AskPromotion: a.askPromotion,
		Keys: func() (membership.Keys, error) {
			return membership.Keys{Etcd: a.etcd, Model: modelKey, CA: "ca"}, nil
		},
		APIReady: func(context.Context) bool { return w.reachesAPI(m) },
	}
	if a.gossip = a.store.Ledger().Keys.Now.Keys[catalog.GossipKey]; !(keyring{w, m}).Holds(a.gossip.Use) {
		a.gossip = ledger.KeyUse{Use: spec.SecretRef("random " + m.Unit)}
	}
	m.agent = a
	w.listen(m)
}

func (w *world) stopAgent(m *machine) {
	w.endTasks(func(t *task) bool { return t.machine == m })
	m.agent = nil
}

// startWork has one of the agents begin something.
func (w *world) startWork() {
	m := pick(w, w.machines, (*machine).hasAgent)
	if c := pick(w, w.clusters, func(c *cluster) bool { return c.term != nil }); c != nil && w.chance(30) {
		c.term.startDuty()
	} else if m != nil && m.isMaster() && w.chance(30) {
		// This is the watch on the ledger in etcd.
		if c := w.quorumAt(m); c != nil {
			_ = m.agent.Learn(c.ledger)
		}
	} else if m != nil {
		w.start(context.Background(), m, "pass", m.agent.pass)
	}
}

func (a *unitAgent) View() relation.View          { return a.store.View() }
func (a *unitAgent) Accept(s ledger.Signed) error { return a.Learn(s) }

func (a *unitAgent) AcceptRestored(s ledger.Signed) error {
	return cmp.Or(a.store.MergeRestored(s), a.Learn(s))
}

func (a *unitAgent) Learn(s ledger.Signed) error {
	var err error
	// Opening ledgers is most of what the simulation costs. Gossip still gives the store the older ones.
	if a.w.open(s).Version.Compare(a.store.Ledger().Version) >= 0 {
		err = a.store.MergeLedger(s)
	}
	a.m.disk.ledger = a.store.SignedLedger()
	return err
}

func (a *unitAgent) CatchUp(context.Context) {
	for _, other := range a.w.machines {
		if !a.caughtUp && other != a.m && other.hasAgent() && a.w.connected(a.m, other) {
			defer func() { a.caughtUp = true }()
			_ = a.Learn(other.agent.store.SignedLedger())
		}
	}
}

func (a *unitAgent) lost(unit ledger.Unit) bool { return a.w.now.Sub(a.heard[unit]) > gossipTimeout }

func (a *unitAgent) change(what string, do func() error) error {
	err := do()
	if err == nil {
		a.w.log("%s: %s", a.m, what)
	}
	return err
}

// pass follows the master's and the worker's lists of phases, as far as they bear on the invariants.
func (a *unitAgent) pass(ctx context.Context) {
	a.busy.Lock()
	defer a.busy.Unlock()
	v := a.View()
	if a.m.disk.ledger == nil {
		return
	}
	a.m.disk.ledger = a.store.SignedLedger()
	self, granted := v.Grant(a.m.Unit)
	if !granted || self.Key != a.m.Key {
		a.leave(ctx, v)
		return
	}
	p := &phase.Pass{View: v, Self: self, Record: v.Records[self.Unit], Staged: v.Spec.Payload}
	p.Announce = func(_, what string) { a.w.log("%s: %s", a.m, what); a.w.pause() }
	p.FollowNewest()
	p.Record.Unit, p.Record.Key, p.Record.Granted, p.Record.Conditions = self.Unit, self.Key, self.Since, nil
	steps := []phase.Phase{{Name: "setup", Run: a.configure}, {Name: "pods", Run: a.checkPods}, {Name: "health", Run: a.checkHealth}, {Name: "storage", Run: a.heedFence}}
	if a.m.isMaster() {
		steps = slices.Concat(
			[]phase.Phase{{Name: "follow-restore", Run: a.joiner.DropOutdated}}, steps[:1],
			[]phase.Phase{{Name: "manifests", Run: pods{a}.Install}, {Name: "check-etcd", Run: a.checkEtcd}, {Name: membership.JoinPhase, Run: a.joiner.Join}}, steps[1:])
	}
	p.Run(ctx, append([]phase.Phase{{Name: "keys", Run: a.followKeys, NonBlocking: true}}, steps...))
	status := a.pacer.Evaluate(ctx, p)
	a.w.pause()
	a.publish(p.Record, status)
}

// flagsOf returns what a unit's etcd or kubelet is to be started with.
func flagsOf(s spec.Spec, unit ledger.Unit) string {
	options := s.Applications[unit.App()].Options
	return options[catalog.OptEtcdArgs] + options[catalog.OptKubeletArgs]
}

// The last digit of a flag says what it does.
const breaksNode, breaksAddons, needsDrain = "0", "1", "2"

// works reports whether a machine's etcd or kubelet can run.
func (w *world) works(m *machine) bool {
	return !w.now.Before(m.restarted) && !strings.HasSuffix(m.disk.flags, breaksNode)
}

func (a *unitAgent) Wake() {}

func (a *unitAgent) Rehearse(_ context.Context, s spec.Spec, to ledger.Setup, _ spec.Secrets) (e phase.Effects, _ error) {
	keys := a.store.Ledger().Keys.At(to.Keys)
	if !(keyring{a.w, a.m}).holdsAll(ledger.Keys{Now: rendered(a.m, keys)}.Needed()) {
		return e, phase.Waiting("waiting for a master to supply a key")
	}
	if flags := flagsOf(s, a.m.Unit); flags != a.m.disk.flags || !runsWith(a.m, keys) {
		if e.Changes, e.Restarts = 1, []string{"kubelet"}; a.m.isMaster() {
			e.Restarts = []string{controlplane.Etcd, controlplane.APIServer}
		}
		if flags != a.m.disk.flags && strings.HasSuffix(flags, needsDrain) {
			e.Drain = "its flags need it"
		}
	}
	return e, nil
}

// configure restarts the unit's etcd or kubelet if its setup has other flags or keys.
func (a *unitAgent) configure(_ context.Context, p *phase.Pass) error {
	w, m := a.w, a.m
	if err := a.pacer.SelectSetup(p); err != nil || flagsOf(p.Spec, m.Unit) == m.disk.flags && runsWith(m, p.Keys()) {
		return err
	}
	keys := rendered(m, p.Keys())
	if err := a.fetch(p.View, ledger.Keys{Now: keys}.Needed()); err != nil {
		return err
	}
	return p.Change(fmt.Sprintf("restart with %s and keys %d", flagsOf(p.Spec, m.Unit), p.Setup.Keys), func() error {
		c := w.quorumAt(m)
		m.disk.flags, m.disk.keys, m.restarted = flagsOf(p.Spec, m.Unit), keys, w.now.Add(restartTime)
		if c != nil {
			w.checkRestart(c, m, p)
		}
		return nil
	})
}

func (a *unitAgent) checkHealth(_ context.Context, p *phase.Pass) error {
	switch {
	case strings.HasSuffix(a.m.disk.flags, breaksNode):
		return errors.New("it does not start")
	case !a.w.works(a.m) || !a.w.reachesAPI(a.m):
		return phase.Waiting("waiting for the API")
	}
	p.Results.ControlPlaneRuns = a.m.isMaster()
	return nil
}

func (a *unitAgent) checkEtcd(ctx context.Context, p *phase.Pass) error {
	if !p.View.Founded() && !p.View.MayFound(p.Self) {
		return phase.Waiting("waiting for the founder")
	}
	if err := a.joiner.PrepareData(ctx, p); err != nil {
		return err
	}
	if p.Record.Peers == nil {
		p.Record.Peers = &relation.PeersBag{Etcd: relation.NoMember}
	}
	// This stands for upkeep.Repair.
	if data := a.m.disk.data; data != nil && data.damaged && a.w.raftLeader(data.cluster) != nil {
		return cmp.Or(a.joiner.DropData(ctx, p, "etcd's damaged data"), phase.Busy("replacing etcd's data"))
	}
	return a.joiner.CheckJoinable(ctx, p)
}

// heedFence drops the mount of a node that is fenced, as the volume driver's phase does.
func (a *unitAgent) heedFence(_ context.Context, p *phase.Pass) error {
	fence := p.View.FenceOn(p.Self)
	if bag := cmp.Or(p.Record.Ceph, new(relation.CephBag)); fence.Compare(bag.Dropped) <= 0 {
		return nil
	}
	p.Record.Ceph = &relation.CephBag{Dropped: fence}
	return p.Change("drop every Ceph mount", func() error { a.m.mounted = false; return nil })
}

func (a *unitAgent) publish(r relation.Record, status relation.Status) {
	last := a.View().Records[r.Unit]
	r.APIVersion, r.Status, r.Counter = last.APIVersion, status, last.Counter
	// The words would make many more records, and no decision reads them.
	r.Status.Message, r.Status.Since = "", last.Status.Since
	r.Conditions = slices.Clone(r.Conditions)
	for i, c := range r.Conditions {
		r.Conditions[i] = health.Condition{Code: c.Code, Severity: c.Severity, Phase: c.Phase}
	}
	if reflect.DeepEqual(r, last) {
		return
	}
	if r.Counter++; r.Status != last.Status {
		r.Status.Since = a.w.now.UTC()
	}
	a.m.disk.record = must(r.Sign(ledger.KeyOf(modelKey), a.m.key))
	// It is refused if the unit was removed during the pass.
	_ = a.store.MergeRecord(a.m.disk.record)
}

// leave cleans the machine of a removed unit, and has its fence lifted.
func (a *unitAgent) leave(ctx context.Context, v relation.View) {
	a.w.log("%s cleans its machine", a.m)
	a.m.mounted, a.m.disk, a.m.snapshot = false, disk{}, nil
	if master := a.reachableMaster(v); master != nil && len(v.Fences) > 0 {
		// If this fails, the operator runs the unfence action.
		_, _ = master.propose(ctx, ledger.Proposal{Clear: a.m.Unit})
	}
}

func (a *unitAgent) reachableMaster(v relation.View) *unitAgent {
	g := pick(a.w, v.Masters(), func(g ledger.Grant) bool {
		m := a.w.machineOf(g)
		return m != a.m && a.w.connected(a.m, m) && m.hasAgent()
	})
	if g.Unit == "" {
		return nil
	}
	return a.w.machineOf(g).agent
}

func (a *unitAgent) members() *membership.Members {
	self, _ := a.View().Grant(a.m.Unit)
	return &membership.Members{Self: self, Store: a, Etcd: a.etcd, Change: a.change, Now: a.w.clock, CheckAPI: func(context.Context) error {
		if a.w.quorumAt(a.m) == nil {
			return errLost
		}
		return nil
	}}
}

// askPromotion calls another master, which goes by its own copy of the ledger.
func (a *unitAgent) askPromotion(ctx context.Context, p *phase.Pass) error {
	master := a.reachableMaster(p.View)
	if master == nil {
		return errLost
	}
	caller, _ := master.store.Ledger().Holder(a.m.Key)
	if !caller.Alive() {
		return errors.New("the caller is not entitled to that")
	}
	return master.members().Promote(ctx, caller)
}

// propose is commit.Proposals.Propose, without the checks that need a payload.
func (a *unitAgent) propose(ctx context.Context, p ledger.Proposal) (ledger.Signed, error) {
	return a.writer.Write(ctx, func(l ledger.Ledger) (ledger.Ledger, error) {
		next, err := ledger.Apply(l, p)
		if err != nil {
			return l, api.Refuse(err)
		}
		if p.Depart != nil {
			err = a.members().CheckDepartures(ctx, next)
		}
		return next, err
	})
}

// folder is a master's data folder for etcd.
type folder struct{ a *unitAgent }

func (f folder) Data() etcd.Data {
	if data := f.a.m.disk.data; data != nil {
		return etcd.Data{Present: true, Cluster: data.cluster.id}
	}
	return etcd.Data{}
}

func (folder) Defragmenting() bool { return false }

func (f folder) SetAside() error {
	if f.a.m.disk.data == nil {
		return fs.ErrNotExist
	}
	f.a.w.checkMayDrop(f.a.m)
	f.a.m.disk.data = nil
	return nil
}

func (f folder) FoundingLedger() (ledger.Signed, error) { return f.a.m.disk.data.first, nil }

func (f folder) RestoredLedger() (ledger.Signed, error) {
	return cmp.Or(f.a.m.disk.restored, new(memberData)).first, nil
}

func (f folder) AdoptRestored() error {
	d := &f.a.m.disk
	d.data, d.restored = d.restored, nil
	return nil
}

func (f folder) DiscardRestored() error { f.a.m.disk.restored = nil; return nil }

// pods is a master's static pods.
type pods struct{ a *unitAgent }

func (s pods) Install(_ context.Context, p *phase.Pass) error {
	if folder(s).Data().Of(p.View.Cluster) {
		s.a.m.disk.etcdPod = true
	}
	return nil
}

func (s pods) Stop(_ context.Context, p *phase.Pass) error { return s.RemoveEtcd(p) }
func (s pods) RemoveEtcd(*phase.Pass) error                { s.a.m.disk.etcdPod = false; return nil }
func (pods) Reset()                                        {}

func (s pods) EtcdSilent(p *phase.Pass) error {
	return cmp.Or(s.a.checkHealth(context.Background(), p), phase.Waiting("waiting for etcd"))
}
