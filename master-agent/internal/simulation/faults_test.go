package simulation

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"coven/shared/ledger"
)

// disturbance is a change, a fault or the end of one, with how many steps of a thousand begin with it.
type disturbance struct {
	perThousand int
	do          func()
}

// disturbances gives each model a mix of its own. Leaving some kinds out lets the others pile up,
// which reaches states that an even mix hardly ever does.
func (w *world) disturbances() []disturbance {
	anyUnit := func() ledger.Unit {
		return pick(w, w.record.ledger.Grants, func(ledger.Grant) bool { return true }).Unit
	}
	anyMaster := func() ledger.Unit {
		return pick(w, w.record.ledger.Masters(), func(ledger.Grant) bool { return true }).Unit
	}
	digit := func() string { return fmt.Sprint(w.rand.IntN(5)) }
	all := []disturbance{
		{30, func() { w.addUnit("master") }},
		{15, func() { w.addUnit("worker") }},
		{15, func() { w.removeUnit(anyUnit(), false) }},
		{15, func() { w.removeUnit(anyUnit(), true) }},
		{15, func() { w.removeUnit(anyMaster(), w.chance(50)) }},
		{10, func() {
			unit := anyUnit()
			w.order("keep "+string(unit), ledger.Proposal{Stay: []ledger.Unit{unit}}, nil)
		}},
		{15, func() { w.configure("master", digit()) }},
		{10, func() { w.configure("worker", digit()) }},
		{40, w.rotate},
		{15, func() { w.restore(w.chance(50)) }},
		{25, func() { w.fault(w.crashAgent) }},
		{15, func() { w.fault(w.powerOff) }},
		{8, func() { w.fault(w.destroy) }},
		{8, func() { w.fault(w.wipe) }},
		{15, func() { w.fault(w.revert) }},
		{25, func() { w.fault(w.partition) }},
		{20, func() { w.fault(func(*machine) string { return w.revertLoneMaster() }) }},
	}
	for i := range all {
		all[i].perThousand *= []int{0, 0, 1, 2}[w.rand.IntN(4)]
	}
	return append(all, disturbance{20 + w.rand.IntN(100), w.heal}, disturbance{w.rand.IntN(40), w.mend})
}

func (w *world) disturb(mix []disturbance) {
	n := w.rand.IntN(1000)
	for _, d := range mix {
		if n -= d.perThousand; n < 0 {
			d.do()
			return
		}
	}
}

// fault breaks a machine. inflict names the fault, or returns "" if the machine cannot have it.
func (w *world) fault(inflict func(*machine) string) {
	m := pick(w, w.machines, func(m *machine) bool { return m.on && m.disk.ledger != nil })
	// Half of the faults hit the machine that has the volume, or the leader.
	if c := w.record.cluster; w.chance(50) {
		m = cmp.Or(pick(w, w.machines, func(m *machine) bool { return m.mounted || c != nil && c.term != nil && c.term.a == m.agent }), m)
	}
	if w.calm() {
		inflict = w.crashAgent
	}
	if m == nil {
		return
	}
	if kind := inflict(m); kind != "" {
		w.log("fault: %s %s", kind, m)
		w.counts[kind+" a unit"]++
	}
}

// crashAgent excuses no later act, since a cluster runs on without its agents.
func (w *world) crashAgent(m *machine) string {
	w.stopAgent(m)
	return "crash the agent of"
}

func (w *world) powerOff(m *machine) string {
	w.switchOff(m)
	w.lastFault = w.event
	return "switch off"
}

// hasBackup reports whether a unit knows of the founding, and the cluster could be restored without it.
func (w *world) hasBackup(m *machine) bool {
	return w.open(m.disk.ledger).Founded() && len(w.operator.backups) > 0
}

func (w *world) destroy(m *machine) string {
	if !w.hasBackup(m) {
		return ""
	}
	w.powerOff(m)
	m.destroyed = true
	return "destroy"
}

func (w *world) wipe(m *machine) string {
	if !w.hasBackup(m) || m.disk.data == nil {
		return ""
	}
	m.disk.data, w.lastFault = nil, w.event
	return "wipe etcd's data on"
}

// calm is set while the simulation holds back the faults that Coven cannot survive without forgetting decisions.
func (w *world) calm() bool { return w.operator.restoring != nil || w.operator.reverted }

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
	w.lastFault = w.event
	return kind
}

// revert takes a machine back to its snapshot, as a hypervisor does.
func (w *world) revert(m *machine) string {
	if m.snapshot == nil {
		return ""
	}
	old, c := m.snapshot.clone(), w.record.cluster
	if data := old.data; data != nil && data.cluster == c && len(c.members) == 1 && c.members[0].ID == data.id {
		// etcd itself goes back. The decisions made since are safe only if the master can ask a unit that knows them.
		knows := func(other *machine) bool {
			return other != m && other.hasAgent() && w.connected(m, other) && bytes.Equal(other.disk.ledger, c.ledger) && w.record.ledger.IsAlive(other.Unit) &&
				slices.ContainsFunc(w.open(old.ledger).Grants, func(g ledger.Grant) bool { return g.Key == other.Key })
		}
		if !slices.ContainsFunc(w.machines, knows) {
			return ""
		}
		c.state, w.operator.reverted = data.state, true
		w.counts["take etcd back in time"]++
	} else if data != nil {
		// A member whose log is shorter than its peers remember exits whenever they reach it.
		data.damaged = true
	}
	w.powerOff(m)
	m.disk, m.on, m.wasReverted = old, true, true
	return "revert"
}

func (w *world) revertLoneMaster() string {
	if c := w.record.cluster; c != nil && len(c.members) == 1 {
		if m := w.host(c, c.members[0]); m != nil && w.revert(m) != "" {
			w.log("fault: revert %s", m)
		}
	}
	return ""
}

func (w *world) heal() {
	if len(w.cut) > 0 && w.chance(60) {
		w.log("the network is whole")
		clear(w.cut)
	}
	for _, m := range w.machines {
		if !m.on && !m.destroyed && !m.away && w.chance(60) {
			w.log("%s is switched on", m)
			m.on = true
		}
	}
	// An operator may declare a silent node lost, as Kubernetes' manual describes.
	if pod := w.kube.pod; pod != "" && !w.ready(pod) && slices.ContainsFunc(w.machines, w.servesAPI) {
		w.log("operator: taint %s as out of service", pod)
		w.kube.node(pod).outOfService = true
	}
}
