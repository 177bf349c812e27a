package simulation

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/test/sample"
)

const (
	// settleTime is how long a model may take to settle once the faults have ended.
	settleTime = 40 * time.Minute
	// orderTries is how often the operator sends a proposal while there are faults.
	orderTries = 8
)

// operator is the person with the model's folder.
type operator struct {
	store  *relation.Store
	orders []*order
	// backups has the ledger of each.
	backups []ledger.Signed
	// restoring is the machine on which a restore runs, until every master has heard of it.
	restoring *machine
	// reverted is set from the revert of a lone master until its etcd has the newest ledger again.
	reverted bool
	changes  int
}

// order is a proposal that the operator is trying to have committed.
type order struct {
	what     string
	proposal ledger.Proposal
	tries    int
	sending  bool
	then     func(ledger.Ledger)
}

func (w *world) deploy() {
	units := []ledger.Unit{"master/0", "worker/0", "worker/1"}
	if w.chance(65) {
		units = append(units, "master/1", "master/2")
	}
	var enrolments []ledger.Enrolment
	for i, unit := range units {
		enrolments = append(enrolments, w.newMachine(unit, i).Enrolment)
	}
	s := sample.Spec("10.1.0.0/21")
	l := must(ledger.New("simulated", s, sample.Public("operator"), enrolments, len(units)))
	l.Storage = &ledger.Storage{}
	signed := must(l.Sign(modelKey))
	w.kube = kubernetes{nodes: map[string]*kubeNode{}, refused: map[ledger.Key]bool{}, blocked: map[netip.Addr]bool{}}
	w.record = record{ledger: l, signed: map[ledger.Version]ledger.Signed{}, committed: map[ledger.Version]int{}, numbers: map[ledger.Unit]string{}, turnGiven: map[ledger.Version]int{}}
	w.operator.store = must(relation.NewStore(ledger.KeyOf(modelKey), signed))
	for _, m := range w.machines {
		m.disk.ledger = signed
		w.startAgent(m)
	}
	// Most models are up before the faults begin.
	for n := w.rand.IntN(50); n > 0 && w.unsettled() != ""; n-- {
		w.run(stepEvents)
	}
}

func (w *world) order(what string, p ledger.Proposal, then func(ledger.Ledger)) {
	if !slices.ContainsFunc(w.operator.orders, func(o *order) bool { return o.what == what }) {
		w.operator.orders = append(w.operator.orders, &order{what: what, proposal: p, then: then})
	}
}

// operatorActs sends the proposals, starts agents again as systemd would, and releases the machines that hold nothing.
func (w *world) operatorActs() {
	op := &w.operator
	if c := w.record.cluster; c != nil && (len(op.backups) == 0 || w.chance(2)) {
		op.backups = append(op.backups, c.ledger)
	}
	for _, m := range slices.Clone(w.machines) {
		if w.chance(50) || w.calm() {
			w.startAgent(m)
		}
		if m.hasAgent() && m.disk.setup.Good != nil && m.disk.restored == nil && w.chance(3) {
			m.snapshot = new(m.disk.clone())
		}
		w.tidy(m)
	}
	w.followRestore()
	op.reverted = op.reverted && !bytes.Equal(w.record.cluster.ledger, w.record.signed[w.record.ledger.Version])
	// Two orders go at once, as from two terminals.
	for _, o := range op.orders[:min(len(op.orders), 2)] {
		if m := pick(w, w.machines, func(m *machine) bool { return m.hasAgent() && m.isMaster() }); m != nil && !o.sending {
			w.start(context.Background(), m, o.what, func(ctx context.Context) { w.send(ctx, m.agent, o) })
		}
	}
}

func (w *world) send(ctx context.Context, master *unitAgent, o *order) {
	op := &w.operator
	if o.sending || !slices.Contains(op.orders, o) {
		return
	}
	o.sending, o.tries = true, o.tries+1
	defer func() { o.sending = false }()
	// The front end first offers the ledger in its folder.
	_ = master.Learn(op.store.SignedLedger())
	signed, err := master.propose(ctx, o.proposal)
	if err == nil || api.IsFinal(err) || w.faulty && o.tries >= orderTries {
		op.orders = slices.DeleteFunc(op.orders, func(other *order) bool { return other == o })
		w.log("operator, through %s: %s: %v", master.m, o.what, cmp.Or(err, errors.New("done")))
	}
	if err == nil {
		must(0, op.store.MergeRestored(signed))
		if o.then != nil {
			o.then(w.open(signed))
		}
	}
}

// tidy installs a unit that was admitted, and releases a machine that has no unit.
func (w *world) tidy(m *machine) {
	l := w.record.ledger
	_, granted := l.Holder(m.Key)
	pending := m == w.operator.restoring || slices.ContainsFunc(w.operator.orders, func(o *order) bool { return slices.Contains(o.proposal.Admit, m.Enrolment) })
	busy := slices.ContainsFunc(w.tasks, func(t *task) bool { return t.machine == m })
	switch {
	case pending:
	case granted && m.disk.ledger == nil && m.on && !m.hasAgent():
		m.disk.ledger = w.record.signed[l.Version]
	case !granted && (m.destroyed || m.disk.ledger == nil && !busy || !l.IsRevoked(m.Unit)):
		w.log("the machine of %s is released", m)
		w.release(m)
	}
}

func (w *world) addUnit(app string) {
	id := fmt.Sprint(app, w.event)
	w.order("reserve "+id, ledger.Proposal{Reserve: &ledger.Reservation{ID: id, App: app, Units: 1, Machines: 1}}, func(l ledger.Ledger) {
		reserved, _ := l.Reservation(id)
		unit := ledger.NewUnit(app, reserved.FirstUnit)
		w.noteNumber(unit, id)
		if m := w.newMachine(unit, reserved.FirstMachine); m != nil {
			w.order(fmt.Sprintf("admit %s as %s", unit, m.Node), sample.Admit(m.Enrolment), nil)
		}
	})
}

func (w *world) removeUnit(unit ledger.Unit, force bool) {
	w.order(fmt.Sprintf("remove %s, force=%t", unit, force), sample.Depart(force, unit), nil)
}

// configure gives an application new flags, which end in the digit.
func (w *world) configure(app, digit string) {
	w.operator.changes++
	options := w.record.ledger.Spec.Applications[app].Complete()
	name, value := catalog.OptKubeletArgs, fmt.Sprint("v=", w.operator.changes, digit)
	if app == "master" {
		options.Options[catalog.OptProxyArgs] = value
		name, value = catalog.OptEtcdArgs, fmt.Sprint("snapshot-count=", w.operator.changes, digit)
	}
	options.Options[name] = value
	w.order("set "+value, sample.Configure(app, options.Role, options.Options), nil)
}

// settle ends the faults, and does only what the manual asks of an operator.
func (w *world) settle() {
	w.log("the faults end")
	w.faulty = false
	clear(w.cut)
	for _, m := range w.machines {
		m.on = !m.destroyed
	}
	for deadline := w.now.Add(settleTime); ; w.run(stepEvents) {
		problem := w.unsettled()
		if problem == "" {
			return
		}
		if w.now.After(deadline) {
			w.fail("the model does not settle: %s", problem)
		}
		w.mend()
	}
}

func (w *world) mend() {
	l, op := w.record.ledger, &w.operator
	if w.record.cluster == nil || op.restoring != nil {
		return
	}
	if w.rejoin(); w.quorumLostForGood() || w.keysLostForGood() {
		w.restore(w.chance(50))
	}
	for name, n := range w.kube.nodes {
		if g, _ := l.NodeNamed(name); g.Alive() && w.ready(name) {
			n.outOfService = false
		}
	}
	for _, g := range l.Grants {
		if w.gone(g) && g.Removal != ledger.Evicted {
			w.removeUnit(g.Unit, true)
		}
	}
	if len(op.orders) > 0 {
		return
	}
	for _, app := range []string{"master", "worker"} {
		if flags := flagsOf(l.Spec, ledger.NewUnit(app, 0)); strings.HasSuffix(flags, breaksNode) || app == "master" && strings.HasSuffix(flags, breaksAddons) {
			w.configure(app, "9")
		}
	}
	if _, halted := l.Halted(); halted {
		w.order("resume the rollout", ledger.Proposal{Resume: true}, nil)
	}
	for _, f := range l.Fences {
		if l.IsRevoked(f.Unit) && !f.Cleared && !slices.ContainsFunc(w.machines, func(m *machine) bool { return m.Unit == f.Unit }) {
			w.order("unfence "+string(f.Unit), ledger.Proposal{Clear: f.Unit}, nil)
		}
	}
	// The last master that stays may be one whose machine is gone, or that never joined.
	if !slices.ContainsFunc(l.Masters(), func(g ledger.Grant) bool { m := w.machineOf(g); return g.Alive() && m != nil && !m.destroyed }) {
		w.addUnit("master")
	}
}

// quorumLostForGood reports whether so many voters have lost their machine or their data, or have
// no setup that works, that no wait can help.
// It goes by the truth, so that a restore never hides a cluster that Coven itself has left stuck.
func (w *world) quorumLostForGood() bool {
	c, sound := w.record.cluster, 0
	for _, mem := range c.members {
		if m := w.at(mem.Address); !mem.Learner && m != nil && !m.destroyed && (m.disk.setup.Good != nil || !strings.HasSuffix(m.disk.flags, breaksNode)) {
			if d := cmp.Or(m.disk.restored, m.disk.data); d != nil && d.cluster == c && d.id == mem.ID && !d.damaged {
				sound++
			}
		}
	}
	return sound <= c.voters()/2
}
