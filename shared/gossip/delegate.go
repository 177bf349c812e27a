package gossip

import (
	"bytes"
	"fmt"
	"net/netip"

	"github.com/hashicorp/memberlist"

	"coven/shared/ledger"
)

// delegate takes memberlist's callbacks. They run under memberlist's locks, so
// each only copies, signals and returns.
type delegate struct{ pool *Pool }

func (d delegate) NodeMeta(int) []byte { return []byte{takesWants} }

func (d delegate) NotifyMsg(message []byte) {
	p := d.pool
	if len(message) == 0 {
		return
	}
	if !p.limiter.Allow() {
		p.refuse(fmt.Errorf("the limit of %v messages a second is reached", p.cfg.Timing.Messages))
		return
	}
	select {
	case p.inbox <- bytes.Clone(message):
	default:
		p.refuse(fmt.Errorf("the limit of %d unread messages is reached", queueLength))
	}
}

func (d delegate) GetBroadcasts(overhead, limit int) [][]byte {
	return d.pool.broadcasts.GetBroadcasts(overhead, limit)
}

func (d delegate) LocalState(bool) []byte { return d.pool.digest() }

func (d delegate) MergeRemoteState(digest []byte, _ bool) { d.NotifyMsg(digest) }

// NotifyAlive refuses a member that uses a unit's name at another address than the granted one. A name that is not
// in the ledger is accepted: its grant may not have arrived yet, and records need a signature anyway.
func (d delegate) NotifyAlive(n *memberlist.Node) error {
	g, ok := d.pool.cfg.Store.Ledger().Grant(ledger.Unit(n.Name))
	if ok && address(n) != d.pool.cfg.Locate(g) {
		return fmt.Errorf("%s is granted at %s, not %s", n.Name, g.Address, address(n))
	}
	return nil
}

func (d delegate) NotifyJoin(n *memberlist.Node) {
	d.pool.mu.Lock()
	defer d.pool.mu.Unlock()
	d.pool.members[ledger.Unit(n.Name)] = address(n)
}

func (d delegate) NotifyUpdate(n *memberlist.Node) { d.NotifyJoin(n) }

func (d delegate) NotifyLeave(n *memberlist.Node) {
	d.pool.mu.Lock()
	defer d.pool.mu.Unlock()
	delete(d.pool.members, ledger.Unit(n.Name))
}

func address(n *memberlist.Node) netip.AddrPort {
	addr, _ := netip.AddrFromSlice(n.Addr)
	return netip.AddrPortFrom(addr.Unmap(), n.Port)
}
