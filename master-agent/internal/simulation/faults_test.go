package simulation

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"coven/shared/ledger"
)

// disturb begins a step: with a change, a fault, the end of a fault, or nothing.
func (w *world) disturb() {
	l := w.record.ledger
	g := pick(w, l.Grants, func(ledger.Grant) bool { return true })
	switch n := w.rand.IntN(180); {
	case n < 6:
		w.addUnit("master")
	case n < 9:
		w.addUnit("worker")
	case n < 15:
		w.removeUnit(g.Unit, w.chance(40))
	case n < 16:
		w.order("keep "+string(g.Unit), ledger.Proposal{Stay: []ledger.Unit{g.Unit}}, nil)
	case n < 23:
		w.configure(g.Unit.App(), fmt.Sprint(w.rand.IntN(8)))
	case n < 26:
		w.restore(w.chance(50))
	case n < 42:
		w.heal()
	case n < 50:
		w.mend()
	case n < 66:
		w.fault()
	}
}

// calm is set while the simulation holds back the faults that Coven cannot survive without forgetting decisions.
func (w *world) calm() bool { return w.operator.restoring != nil || w.operator.reverted }

func (w *world) fault() {
	// Half of the faults hit the machine that has the volume, or the leader.
	m := pick(w, w.machines, func(m *machine) bool { return m.on && m.disk.ledger != nil })
	if c := w.record.cluster; w.chance(50) {
		m = cmp.Or(pick(w, w.machines, func(m *machine) bool { return m.mounted || c != nil && c.term != nil && c.term.a == m.agent }), m)
	}
	if m == nil {
		return
	}
	kind, n := "crash the agent of", w.rand.IntN(100)
	switch founded := m.hasAgent() && m.agent.store.Ledger().Founded() && len(w.operator.backups) > 0; {
	case n < 25 || w.calm():
		w.stopAgent(m)
		w.log("fault: %s %s", kind, m)
		w.counts[kind+" a unit"]++
		return
	case n < 40:
		kind = "switch off"
		w.switchOff(m)
	case n < 48 && founded:
		kind = "destroy"
		w.switchOff(m)
		m.destroyed = true
	case n < 55 && founded && m.disk.data != nil:
		kind = "wipe etcd's data on"
		m.disk.data = nil
	case n < 70 && founded:
		if kind = "revert"; !w.revert(m) {
			return
		}
	default:
		kind = w.partition(m)
	}
	w.lastFault = w.event
	w.log("fault: %s %s", kind, m)
	w.counts[kind+" a unit"]++
}

func (w *world) partition(m *machine) (kind string) {
	in, out, some := true, true, w.chance(30)
	switch kind = "cut off"; w.rand.IntN(4) {
	case 0:
		kind, out = "cut the packets to", false
	case 1:
		kind, in = "cut the packets from", false
	}
	for _, other := range w.machines {
		if other != m && (!some || w.chance(50)) {
			w.cut[[2]*machine{other, m}] = in || w.cut[[2]*machine{other, m}]
			w.cut[[2]*machine{m, other}] = out || w.cut[[2]*machine{m, other}]
		}
	}
	return kind
}

// revert takes a machine back to its snapshot, as a hypervisor does.
func (w *world) revert(m *machine) bool {
	if m.snapshot == nil {
		return false
	}
	old, c := m.snapshot.clone(), w.record.cluster
	if data := old.data; data != nil && data.cluster == c && len(c.members) == 1 && c.members[0].ID == data.id {
		// etcd itself goes back. The decisions made since are safe only if the master can ask a unit that knows them.
		knows := func(other *machine) bool {
			return other != m && other.hasAgent() && w.connected(m, other) && bytes.Equal(other.disk.ledger, c.ledger) && w.record.ledger.IsAlive(other.Unit) &&
				slices.ContainsFunc(w.open(old.ledger).Grants, func(g ledger.Grant) bool { return g.Key == other.Key })
		}
		if !slices.ContainsFunc(w.machines, knows) {
			return false
		}
		c.state, w.operator.reverted = data.state, true
		w.counts["take etcd back in time"]++
	} else if data != nil {
		// A member whose log is shorter than its peers remember exits whenever they reach it.
		data.damaged = true
	}
	w.switchOff(m)
	m.disk, m.on = old, true
	return true
}

func (w *world) heal() {
	if len(w.cut) > 0 && w.chance(60) {
		w.log("the network is whole")
		clear(w.cut)
	}
	for _, m := range w.machines {
		if !m.on && !m.destroyed && w.chance(60) {
			w.log("%s is switched on", m)
			m.on = true
		}
		if m.hasAgent() && m.disk.setup.Good != nil && m.disk.restored == nil && w.chance(30) {
			m.snapshot = new(m.disk.clone())
		}
	}
	// An operator may declare a silent node lost, as Kubernetes' manual describes.
	if pod := w.kube.pod; pod != "" && !w.ready(pod) && slices.ContainsFunc(w.machines, w.servesAPI) {
		w.log("operator: taint %s as out of service", pod)
		w.kube.node(pod).outOfService = true
	}
}
