package simulation

import (
	"crypto/ed25519"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"coven/shared/ledger"
	noderollout "coven/shared/node/rollout"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/test/sample"
)

const (
	// addresses is how many machines there can be at once. An address and its host name are used again when a machine is gone.
	addresses = 9
	// gossipTimeout is how long a silent unit still counts as alive.
	gossipTimeout = 5 * time.Second
)

var modelKey = sample.Private("model")

// machine is a host with one unit.
type machine struct {
	ledger.Enrolment
	key  ed25519.PrivateKey
	on   bool
	disk disk
	// snapshot is an earlier state of the disk, to which the machine can be reverted.
	snapshot *disk
	// destroyed is set when the machine will never be on again.
	destroyed bool
	// agent is nil while none runs.
	agent *unitAgent
	// restarted is when its etcd or kubelet is up again after a restart.
	restarted   time.Time
	mounted     bool
	wasReverted bool
	// away is set for a machine that stays off until the faults end.
	away bool
}

// disk is all that outlasts a reboot.
type disk struct {
	ledger ledger.Signed
	record ledger.Signed
	setup  noderollout.State
	vault  []spec.SecretRef
	// flags and keys are those that its etcd or kubelet was started with.
	flags    string
	keys     ledger.KeyState
	etcdPod  bool
	data     *memberData
	restored *memberData
}

func (d disk) clone() disk {
	if d.data != nil {
		d.data = new(*d.data)
	}
	return d
}

func (m *machine) String() string { return string(m.Unit) }
func (m *machine) isMaster() bool { return m.Unit.App() == "master" }
func (m *machine) hasAgent() bool { return m.agent != nil }

// Load and Save make the machine the Storage of its Pacer.
func (m *machine) Load() (noderollout.State, error) { return m.disk.setup, nil }
func (m *machine) Save(s noderollout.State) error   { m.disk.setup = s; return nil }

// newMachine makes one for a unit, at a free address. It is nil if there is none.
func (w *world) newMachine(unit ledger.Unit, number int) *machine {
	for _, i := range w.rand.Perm(addresses) {
		if address := netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)}); w.at(address) == nil {
			key := sample.Private(fmt.Sprint(unit, w.event))
			m := &machine{key: key, on: true, Enrolment: ledger.Enrolment{Unit: unit, Key: ledger.KeyOf(key), Machine: fmt.Sprint(number), Address: address, Node: fmt.Sprint("host-", i+1)}}
			w.machines = append(w.machines, m)
			return m
		}
	}
	return nil
}

func (w *world) at(address netip.Addr) *machine {
	if i := slices.IndexFunc(w.machines, func(m *machine) bool { return m.Address == address }); i >= 0 {
		return w.machines[i]
	}
	return nil
}

func (w *world) machineOf(g ledger.Grant) *machine {
	if m := w.at(g.Address); m != nil && m.Key == g.Key {
		return m
	}
	return nil
}

// release frees a machine's address for another.
func (w *world) release(m *machine) {
	w.switchOff(m)
	m.destroyed = true
	w.machines = slices.DeleteFunc(w.machines, func(other *machine) bool { return other == m })
}

func (w *world) switchOff(m *machine) {
	w.stopAgent(m)
	m.on, m.mounted = false, false
}

// hears reports whether packets go from one machine to another.
func (w *world) hears(to, from *machine) bool {
	return to != nil && from != nil && to.on && from.on && (len(w.cut) == 0 || !w.cut[[2]*machine{from, to}])
}

// connected reports whether one machine can call another, which needs both directions.
func (w *world) connected(a, b *machine) bool { return w.hears(a, b) && w.hears(b, a) }

// message is gossip on its way.
type message struct {
	from, to *machine
	batch    relation.Batch
}

// spreadGossip delivers a message that was delayed, or has one unit tell the others what they lack.
func (w *world) spreadGossip() {
	if len(w.gossip) > 0 && w.chance(15) {
		i := w.rand.IntN(len(w.gossip))
		w.deliver(w.gossip[i])
		w.gossip = slices.Delete(w.gossip, i, i+1)
		return
	}
	from := pick(w, w.machines, (*machine).hasAgent)
	if from == nil {
		return
	}
	for _, to := range w.machines {
		if to == from || !w.gossips(to, from) || w.chance(40) {
			continue
		}
		msg := message{from, to, from.agent.store.Since(to.agent.store.Digest())}
		if msg.batch.Ledger == nil && msg.batch.Records == nil {
			continue
		}
		if w.faulty && w.chance(20) {
			w.gossip = append(w.gossip, msg)
		} else {
			w.deliver(msg)
		}
	}
}

func (w *world) deliver(msg message) {
	if msg.to.hasAgent() && w.hears(msg.to, msg.from) {
		// The record of a unit that the receiver knows to be removed is refused.
		_ = msg.to.agent.store.Merge(msg.batch)
	}
}

// listen notes which units a machine's gossip finds alive.
func (w *world) listen(m *machine) {
	for _, other := range w.machines {
		if w.gossips(m, other) {
			m.agent.heard[other.Unit] = w.now
		}
	}
}
