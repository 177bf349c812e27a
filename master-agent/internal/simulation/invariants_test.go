package simulation

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"coven/shared/agent/phase"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// record is what the invariants are checked against: all that was ever decided.
type record struct {
	// cluster is the newest etcd cluster, and ledger the newest that was committed in it.
	cluster *cluster
	ledger  ledger.Ledger
	signed  map[ledger.Version]ledger.Signed
	// committed has the event at which each version was.
	committed map[ledger.Version]int
	// numbers has the reservation that took each unit's number.
	numbers map[ledger.Unit]string
	// turnGiven has the event at which the leader began the round that gave each turn.
	turnGiven map[ledger.Version]int
}

// check has the invariants that are about the present state. The others are checked as the effects happen.
func (w *world) check() {
	var writer *machine
	for _, m := range w.machines {
		if !m.mounted || w.kube.blocked[m.Address] {
			continue
		}
		if writer != nil {
			w.fail("the volume has two writers: %s and %s", writer, m)
		}
		writer = m
	}
	if c := w.record.cluster; c != nil {
		for _, m := range c.members {
			if !m.Learner && w.record.ledger.IsRevoked(m.unit) {
				w.fail("%s was removed, and votes in etcd", m.unit)
			}
		}
	}
}

// noteNewEpoch takes the first ledger of a cluster that was founded or restored.
func (w *world) noteNewEpoch(c *cluster) {
	w.record.cluster, w.record.ledger = c, w.open(c.ledger)
	w.checkLedger(w.record.ledger, c.ledger)
}

// noteCommit checks a ledger that etcd has just stored against the one before it.
func (w *world) noteCommit(c *cluster) {
	old, l := w.record.ledger, w.open(c.ledger)
	if c != w.record.cluster {
		w.fail("there are two clusters: the one from before the restore has committed %v", l.Version)
	}
	w.checkLedger(l, c.ledger)
	w.checkKept(old, l)
	w.checkStep(old, l)
	for _, t := range l.Rollout.Turns {
		if _, known := w.record.turnGiven[t.Since]; !known {
			w.record.turnGiven[t.Since] = w.running.began
			w.counts["give a turn"]++
		}
	}
	if _, halted := l.Halted(); halted && l.Rollout.Halt != old.Rollout.Halt {
		w.counts["halt"]++
	}
	w.counts["revoke"] += len(l.Revoked) - len(old.Revoked)
	w.counts["commit"]++
	w.record.ledger = l
}

func (w *world) checkLedger(l ledger.Ledger, signed ledger.Signed) {
	if other, known := w.record.signed[l.Version]; known && !bytes.Equal(other, signed) {
		w.fail("two ledgers have the version %v", l.Version)
	}
	w.record.signed[l.Version], w.record.committed[l.Version] = signed, w.event
	for i, g := range l.Grants {
		for _, other := range l.Grants[:i] {
			if g.Subnet == other.Subnet || g.Node == other.Node || g.Machine == other.Machine {
				w.fail("%s and %s share a subnet, a node name or a machine's number", other.Unit, g.Unit)
			}
		}
	}
	var masters []ledger.Unit
	for _, t := range l.Rollout.Turns {
		if t.Unit.App() == "master" {
			masters = append(masters, t.Unit)
		}
	}
	if len(masters) > 1 {
		w.fail("%v have a turn at once", masters)
	}
}

// checkKept fails if a ledger has forgotten what an earlier one decided about units.
func (w *world) checkKept(old, l ledger.Ledger) {
	for _, r := range old.Revoked {
		if _, granted := l.Grant(r.Unit); granted || !l.IsRevoked(r.Unit) {
			w.fail("%s was removed, and has returned in %v", r.Unit, l.Version)
		}
	}
	for _, was := range old.Grants {
		if g, granted := l.Grant(was.Unit); granted && (g.Key != was.Key || g.Subnet != was.Subnet) || !granted && !l.IsRevoked(was.Unit) {
			w.fail("the grant of %s is forgotten or given anew in %v", was.Unit, l.Version)
		}
	}
	for app, next := range old.NextUnit {
		if l.NextUnit[app] < next {
			w.fail("the numbers of %s have gone back in %v", app, l.Version)
		}
	}
}

func (w *world) noteNumber(unit ledger.Unit, reservation string) {
	if other, given := w.record.numbers[unit]; given && other != reservation {
		w.fail("the number of %s is given twice", unit)
	}
	w.record.numbers[unit] = reservation
}

// checkQuorumKept follows an act in a cluster that had a quorum. The act was decided on
// what was seen after an event, so it is not to blame if something has broken since.
func (w *world) checkQuorumKept(c *cluster, decided int, format string, args ...any) {
	if w.raftLeader(c) == nil && w.lastFault < decided && c == w.record.cluster && !w.partlyCut(c) {
		w.fail("an act of Coven's cost the quorum: "+format, args...)
	}
}

// partlyCut reports whether two voters that run cannot reach each other, though a third master reaches
// both. To that master both look healthy, since etcd tells nobody which peers a member reaches.
func (w *world) partlyCut(c *cluster) bool {
	for _, first := range c.members {
		for _, second := range c.members {
			a, b := w.host(c, first), w.host(c, second)
			bridges := func(m *machine) bool { return m.isMaster() && w.connected(m, a) && w.connected(m, b) }
			if !first.Learner && !second.Learner && !w.connected(a, b) && slices.ContainsFunc(w.machines, bridges) {
				return true
			}
		}
	}
	return false
}

// checkRestart follows the restart of a member that had a quorum.
func (w *world) checkRestart(c *cluster, m *machine, p *phase.Pass) {
	w.counts["restart etcd"]++
	// A master that has never been healthy follows the spec with no turn. For the others, that is a fault.
	if m.disk.setup.Good == nil {
		w.lastFault = w.event
	}
	// With fewer than three voters, any restart interrupts etcd.
	if p.Trial && c.voters() >= 3 {
		w.checkQuorumKept(c, w.record.turnGiven[m.disk.setup.Turn], "%s restarted etcd in its turn", m)
	}
}

// stays does not use Grant.Alive, so that a bug in that cannot hide from the invariants.
func stays(l ledger.Ledger, unit ledger.Unit) bool {
	g, granted := l.Grant(unit)
	return granted && g.Removal == ""
}

// checkMayJoin fails for a master that adds itself to etcd although its own ledger says that it is going or gone.
func (w *world) checkMayJoin(m *machine) {
	if !stays(w.open(m.disk.ledger), m.Unit) {
		w.fail("%s knows of its removal, and adds itself to etcd", m)
	}
}

// checkMayRemove fails if one master removes the vote of another that stays. A stalled learner may be
// promoted just as it is dropped, which only brings back the members from before.
func (w *world) checkMayRemove(c *cluster, m member, by *machine) {
	if c == w.record.cluster && m.unit != by.Unit && m.promoted < w.running.began && stays(w.record.ledger, m.unit) {
		w.fail("%s removes the member of %s, which stays", by, m.unit)
	}
}

// checkMayDrop fails if a master gives up sound data with which it votes in the cluster that counts.
func (w *world) checkMayDrop(m *machine) {
	data := m.disk.data
	if mem, listed := data.cluster.member(data.id); data.cluster == w.record.cluster && listed && !mem.Learner && !data.damaged {
		w.fail("%s gives up the data of a member that votes", m)
	}
}

// checkMayEvict fails if the pods are taken from a node that stays, with no drain. The name of a removed
// node may pass to a new unit just as its Node is deleted, and the new kubelet then registers again.
func (w *world) checkMayEvict(node string) {
	if g, granted := w.record.ledger.NodeNamed(node); granted && g.Removal == "" && w.record.committed[g.Since] < w.running.began {
		w.fail("the Node of %s is deleted or declared lost, although the unit stays", g.Unit)
	}
}

// unsettled names something that is not yet as the ledger says, or is "".
func (w *world) unsettled() string {
	l, c, k := w.record.ledger, w.record.cluster, &w.kube
	_, halted := l.Halted()
	switch {
	case c == nil || c.term == nil:
		return "no master leads"
	case len(w.operator.orders) > 0:
		return "a proposal is not committed: " + w.operator.orders[0].what
	case halted || len(l.Rollout.Turns) > 0 || l.Rollout.Trial != nil || !l.Rollout.Addons.Equal(ledger.AddonsOf(l.Spec)):
		return fmt.Sprintf("the rollout has not ended: turns %+v, halt %+v", l.Rollout.Turns, l.Rollout.Halt)
	case l.Keys.Rotation != nil || l.Keys.Restored:
		return fmt.Sprintf("the keys are not done: %v, %+v", l.Keys.Rotation, l.Keys)
	case len(l.Fences) > 0 || slices.Contains(slices.Collect(maps.Values(k.blocked)), true):
		return fmt.Sprintf("a fence stands: %+v, with %v in Ceph", l.Fences, k.blocked)
	case len(c.members) != len(l.Masters()) || c.voters() != len(c.members):
		return fmt.Sprintf("etcd's members are %+v", c.members)
	case len(k.nodes) != len(l.Grants) || len(w.machines) != len(l.Grants):
		return fmt.Sprintf("there are %d units, the machines %v and the Nodes %v", len(l.Grants), w.machines, slices.Sorted(maps.Keys(k.nodes)))
	case !slices.ContainsFunc(w.machines, func(m *machine) bool { return m.mounted && m.Node == k.pod }):
		return fmt.Sprintf("the pod on %q has no volume: %+v", k.pod, k.attachment)
	}
	for _, g := range l.Grants {
		m := w.machineOf(g)
		if !g.Alive() || m == nil || !m.hasAgent() || k.node(g.Node).cordoned {
			return fmt.Sprintf("%s is departing, gone or cordoned", g.Unit)
		}
		v := m.agent.View()
		if r := v.Records[g.Unit]; v.Version != l.Version || r.Status.State != relation.Active || m.disk.flags != flagsOf(l.Spec, g.Unit) || !runsWith(m, l.Keys.Now) || m.isMaster() && w.quorumAt(m) != c {
			return fmt.Sprintf("%s has ledger %v of %v, the flags %q, and %+v", g.Unit, v.Version, l.Version, m.disk.flags, r.Status)
		}
	}
	return ""
}
