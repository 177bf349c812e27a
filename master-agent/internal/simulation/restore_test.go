package simulation

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/membership"
	"coven/master-agent/internal/recovery"
	"coven/shared/backup"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// restore has the operator bring the cluster back, on a master if one is left. The operator
// names as lost exactly the masters whose machines are destroyed, or never got their agent.
func (w *world) restore(ownData bool) {
	l, op := w.record.ledger, &w.operator
	if len(op.backups) == 0 || w.calm() {
		return
	}
	request := recovery.Request{Kind: recovery.FromSaved, Force: true}
	if ownData {
		request.Kind = recovery.FromOwnData
	}
	m := pick(w, w.machines, func(m *machine) bool { return m.isMaster() && m.hasAgent() && m.agent.store.Ledger().Founded() })
	if !slices.ContainsFunc(l.Masters(), func(g ledger.Grant) bool { return !w.lost(g) }) {
		w.makeRoom()
		request.Kind = recovery.OnNewMachine
		m = w.newMachine(ledger.NewUnit("master", l.NextUnit["master"]), l.NextMachine)
	}
	if m == nil {
		return
	}
	request.Self, op.restoring = m.Unit, m
	saved := pick(w, op.backups, func(ledger.Signed) bool { return true })
	w.start(context.Background(), m, "restore", func(ctx context.Context) {
		if err := w.runRestore(ctx, m, request, saved); err != nil {
			w.log("%s refuses to restore: %v", m, err)
		}
	})
}

// runRestore takes the steps of recovery.Restorer.
func (w *world) runRestore(ctx context.Context, m *machine, request recovery.Request, saved ledger.Signed) (err error) {
	a, client := m.agent, etcdClient{w, m}
	r := ledger.Restoration{Self: m.Unit, NeverHealthy: m.disk.setup.Good == nil, Keys: keyring{w, m}, Now: w.now.UTC()}
	r.Holds = keyring{w, m}.Holds
	o := recovery.Observed{Members: map[ledger.Unit]etcd.Status{}}
	if request.Kind == recovery.OnNewMachine {
		o.Survivors, r.Admit = w.survey(m, saved, w.operator.store.SignedLedger()), []ledger.Enrolment{m.Enrolment}
	} else {
		// It is refused if it is of a restore that made new keys.
		_ = a.Learn(w.operator.store.SignedLedger())
		o.Survivors, o.Data = w.survey(m, a.store.SignedLedger()), folder{a}.Data()
	}
	if w.silentUnitKnowsLaterEpoch(o.Survivors.Newest) {
		return errors.New("the operator waits for a unit that knows of the last restore")
	}
	for _, g := range o.Survivors.Newest.Masters() {
		if w.lost(g) && a != nil {
			request.Lost = append(request.Lost, g.Unit)
		}
		if s, err := client.status(g.Address); err == nil {
			o.Members[g.Unit] = s
		}
	}
	var quorum *etcd.Quorum
	if a != nil {
		quorum = membership.FindQuorum(ctx, client, a, o.Survivors.Newest.Masters())
		o.Quorum = quorum != nil
	}
	if r.Lost, err = recovery.Decide(request, o); err != nil {
		return err
	}
	if quorum != nil {
		signed, err := throughQuorum(client, quorum.Via, func(c *cluster) (ledger.Signed, error) {
			c.claimed = true
			return c.ledger, nil
		})
		if err != nil {
			return err
		}
		must(0, a.Learn(signed))
	}
	if a != nil {
		a.busy.Lock()
		defer a.busy.Unlock()
	}
	if request.Kind == recovery.FromOwnData {
		if m.disk.etcdPod = false; m.disk.data == nil {
			return errors.New("the data is gone")
		}
		saved = m.disk.data.ledger
	}
	w.pause()
	c := w.newCluster(m)
	r.Saved, r.EtcdID = w.open(saved), c.id
	if request.Kind != recovery.FromOwnData {
		m.disk.vault = slices.Concat(m.disk.vault, r.Saved.Keys.Refs())
	}
	if a != nil {
		// The restore makes what no survivor supplies.
		_ = a.fetch(relation.View{Ledger: o.Survivors.Newest}, o.Survivors.Newest.Keys.Refs())
	}
	madeBefore := w.keysMade
	next, _, err := recovery.NextLedger(o.Survivors.Newest, r)
	if err != nil {
		return err
	}
	if a != nil && a.store.Ledger().Version.Compare(o.Survivors.Newest.Version) > 0 {
		return errors.New("the model has changed meanwhile")
	}
	c.ledger = must(keyring{w, m}.SignLedger(next))
	w.checkNoRetiredKey(slices.MaxFunc([]ledger.Ledger{o.Survivors.Newest, r.Saved}, func(a, b ledger.Ledger) int { return a.Version.Compare(b.Version) }), next, madeBefore)
	m.disk.restored = &memberData{cluster: c, id: 1, state: c.state, first: c.ledger}
	w.noteRestore(m, request, o.Quorum, r.Saved, o.Survivors.Newest, c)
	if a == nil {
		m.disk.ledger = c.ledger
		return nil
	}
	w.pause()
	return a.AcceptRestored(c.ledger)
}

func (w *world) gone(g ledger.Grant) bool {
	m := w.machineOf(g)
	return m == nil || m.destroyed
}

// lost reports whether a unit's machine is gone or never got its agent. The second happens
// if etcd stops just after it commits the unit's grant, since add-unit then gets no answer.
func (w *world) lost(g ledger.Grant) bool { return w.gone(g) || w.machineOf(g).disk.ledger == nil }

// makeRoom frees an address for a new master, if all are taken, by giving up a machine that is lost.
func (w *world) makeRoom() {
	if len(w.machines) < addresses {
		return
	}
	if m := pick(w, w.machines, func(m *machine) bool { return m.destroyed || m.disk.ledger == nil }); m != nil {
		w.operator.orders = slices.DeleteFunc(w.operator.orders, func(o *order) bool { return slices.Contains(o.proposal.Admit, m.Enrolment) })
		w.log("the machine of %s is released", m)
		w.release(m)
	}
}

// silentUnitKnowsLaterEpoch reports whether a restore would use an epoch again, which Coven cannot detect.
func (w *world) silentUnitKnowsLaterEpoch(surveyed ledger.Ledger) bool {
	return slices.ContainsFunc(w.machines, func(m *machine) bool {
		return !m.destroyed && m.disk.ledger != nil && (w.open(m.disk.ledger).Version.Epoch > surveyed.Version.Epoch || m.hasAgent() && m.agent.store.Ledger().Version.Epoch > surveyed.Version.Epoch)
	})
}

// survey is backup.Survey. It asks every unit of the newest ledger that it learns of.
func (w *world) survey(from *machine, known ...ledger.Signed) backup.Survivors {
	store := must(relation.NewStore(ledger.KeyOf(modelKey), known[0]))
	must(0, store.MergeRestored(known[len(known)-1]))
	answers := func(g ledger.Grant) bool { m := w.machineOf(g); return w.connected(from, m) && m.hasAgent() }
	for asked := (ledger.Version{}); asked != store.Ledger().Version; {
		asked = store.Ledger().Version
		for _, g := range store.Ledger().Select(answers) {
			must(0, store.MergeLedger(w.machineOf(g).agent.store.SignedLedger()))
		}
	}
	return backup.Survivors{Newest: store.Ledger(), Answering: store.Ledger().Select(answers)}
}

// noteRestore checks a restore at its point of no return.
func (w *world) noteRestore(m *machine, request recovery.Request, hadQuorum bool, saved, surveyed ledger.Ledger, c *cluster) {
	what := map[recovery.Kind]string{recovery.FromSaved: "restore from a backup", recovery.FromOwnData: "recover the quorum", recovery.OnNewMachine: "restore on a new machine"}[request.Kind]
	w.log("%s: %s, on %v, without %v", m, what, surveyed.Version, request.Lost)
	w.counts[what]++
	// If the restore found a quorum, nothing may be forgotten. Otherwise, a change that only silent units know of may be.
	kept, lastFences := surveyed, w.record.ledger.Fences
	if hadQuorum {
		kept = w.record.ledger
	} else {
		// The old members are taken to hear of the restore before they regain a quorum and commit.
		w.record.cluster.claimed = true
	}
	maps.DeleteFunc(w.record.signed, func(v ledger.Version, _ ledger.Signed) bool { return v.Epoch > kept.Version.Epoch })
	w.noteNewEpoch(c)
	maps.DeleteFunc(w.kube.nodes, func(name string, _ *kubeNode) bool {
		_, granted := w.record.ledger.NodeNamed(name)
		return !granted && !slices.ContainsFunc(w.record.ledger.Revoked, func(r ledger.Revocation) bool { return r.Node == name })
	})
	w.checkKept(kept, w.record.ledger)
	maps.DeleteFunc(w.record.numbers, func(unit ledger.Unit, _ string) bool { return unit.Number() >= kept.NextUnit[unit.App()] })
	// If a fence is forgotten too, the operator reboots its machine and takes the address off Ceph's blocklist.
	for _, f := range lastFences {
		if !slices.ContainsFunc(kept.Fences, func(k ledger.Fence) bool { return k.Addresses[0] == f.Addresses[0] }) {
			cmp.Or(w.at(f.Addresses[0]), new(machine)).mounted, w.kube.blocked[f.Addresses[0]] = false, false
		}
	}
	for _, g := range saved.Nodes() {
		w.kube.nodes[g.Node] = w.kube.node(g.Node)
	}
	for _, name := range ledger.ReusedNodeNames(w.record.ledger, saved) {
		delete(w.kube.nodes, name)
	}
	for _, r := range w.record.ledger.Revoked {
		w.kube.refused[r.Key] = true
	}
	w.lastFault = w.event
}

// followRestore ends the calm and the restore's claim once the restore has ended, and no member of an older cluster runs.
func (w *world) followRestore() {
	m := w.operator.restoring
	if m == nil || m.disk.restored != nil || slices.ContainsFunc(w.tasks, func(t *task) bool { return t.name == "restore" }) {
		return
	}
	if !slices.ContainsFunc(w.clusters, func(c *cluster) bool { return c != w.record.cluster && w.raftLeader(c) != nil }) {
		w.operator.restoring = nil
		if c := w.record.cluster; c != nil {
			c.claimed = false
		}
	}
}
