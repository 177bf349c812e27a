package relation

import (
	"net/netip"
	"slices"

	"coven/shared/ledger"
)

// View is a moment's ledger with the records of its units. It is read-only.
type View struct {
	ledger.Ledger
	Records map[ledger.Unit]Record
}

// Leader returns the record of the master that leads, as far as is known.
func (v View) Leader() (leader Record, ok bool) {
	for _, g := range v.Masters() {
		r := v.Records[g.Unit]
		if r.Peers != nil && r.Peers.Term > 0 && (!ok || r.Peers.Term > leader.Peers.Term) {
			leader, ok = r, true
		}
	}
	return leader, ok
}

// Departure tells how far a unit's removal has come. The word of a leader that
// is lost does not count.
func (v View) Departure(unit ledger.Unit, lost func(ledger.Unit) bool) string {
	leader, ok := v.Leader()
	if !ok || lost(leader.Unit) {
		return "waiting for the masters to elect a leader"
	}
	for _, p := range leader.Peers.Departures {
		if p.Unit == unit {
			return p.Message
		}
	}
	return "waiting for " + string(leader.Unit)
}

// APIServers lists where the masters serve the Kubernetes API. A departing
// master is left out, unless it is still needed because no other has come up.
func (v View) APIServers() []netip.AddrPort {
	joined := slices.ContainsFunc(v.Masters(), func(g ledger.Grant) bool {
		r := v.Records[g.Unit]
		return g.Alive() && r.Peers != nil && r.Peers.Etcd == Voter && r.Applied.Revision > 0
	})
	var servers []netip.AddrPort
	for _, g := range v.Masters() {
		if g.Alive() || !joined {
			servers = append(servers, g.APIServer())
		}
	}
	return servers
}

// Waits returns the leader's word.
func (v View) Waits() Waits {
	if leader, ok := v.Leader(); ok {
		return leader.Peers.Rollout
	}
	return Waits{}
}

// CephAddresses lists those that a node may reach Ceph from: its granted one, and then the one that it reports, if that differs.
func (v View) CephAddresses(g ledger.Grant) []netip.Addr {
	if bag := v.Records[g.Unit].Ceph; bag != nil {
		// The driver drops the other ways to write an address, so they must not hide whose it is.
		if reported := bag.Address.Unmap().WithZone(""); reported.IsValid() && reported != g.Address {
			return []netip.Addr{g.Address, reported}
		}
	}
	return []netip.Addr{g.Address}
}

// Covers reports whether the fence shuts a node out: the one that it was made
// for, or one that has its address since.
func (v View) Covers(f ledger.Fence, g ledger.Grant) bool {
	return g.Role.IsNode() && (f.Unit == g.Unit || !f.Shared && slices.ContainsFunc(v.CephAddresses(g), func(a netip.Addr) bool { return slices.Contains(f.Addresses, a) }))
}

// FenceOn returns the Since of the newest fence that covers a node; zero if none does.
func (v View) FenceOn(g ledger.Grant) (newest ledger.Version) {
	for _, f := range v.Fences {
		if v.Covers(f, g) {
			newest = f.Since
		}
	}
	return newest
}
