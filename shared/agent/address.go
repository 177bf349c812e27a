package agent

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"coven/shared/agent/api"
	"coven/shared/ledger"
	"coven/shared/network"
	"coven/shared/relation"
	"coven/shared/waiting"
)

// checkAddress refuses to act on a machine that lacks the granted address: it is
// a copy of the unit's, or it was renumbered.
func (u *Unit) checkAddress() error {
	g, ok := u.Replica.Ledger().Grant(u.Name)
	if !ok {
		return fmt.Errorf("%s was removed from its model", u.Name)
	}
	if here, err := network.HasAddress(g.Address); here || err != nil {
		return err
	}
	return fmt.Errorf("%s is granted at %s, which this machine lacks; if the machine is a copy, run \"%s uninstall --force\"; "+
		"if its address changed, run the move-unit action on a master", u.Name, g.Address, u.Role.Agent())
}

// awaitAddress returns once the machine has the granted address. Until then the
// agent neither gossips nor changes anything. It only asks the masters for a
// newer ledger, and by that call they notice and report the wrong address.
func (u *Unit) awaitAddress(ctx context.Context, alive *heartbeat) error {
	client, err := api.NewClient(u.key, netip.Addr{})
	if err != nil {
		return err
	}
	for said := ""; !u.Replica.Ledger().IsRevoked(u.Name); {
		fault := u.checkAddress()
		if fault == nil {
			u.Client, err = api.NewClient(u.key, u.Replica.Grant().Address)
			return err
		}
		if said != fault.Error() {
			said = fault.Error()
			u.Log.Error(said, "status", relation.Blocked)
			notify(fmt.Sprintf("%s\nSTATUS=%s: %s", daemon.SdNotifyReady, relation.Blocked, said))
		}
		signed, err := api.AskMasters(u.Replica.View(), func(master api.Peer) (ledger.Signed, error) { return client.Ledger(ctx, master) })
		if err == nil {
			err = u.Replica.Accept(signed)
		}
		if err != nil {
			u.Log.Debug("cannot fetch the ledger", "error", err)
		}
		alive.beat()
		if !waiting.Sleep(ctx, 2*time.Second) {
			return ctx.Err()
		}
	}
	return errGrantChanged
}

// strayTTL is how long a stray unit is reported after its last call.
const strayTTL = 20 * time.Second

// strayCallers tracks the units whose keys were used from an address other than the granted one.
type strayCallers struct {
	mu   sync.Mutex
	last map[ledger.Unit]strayCall
}

type strayCall struct {
	from netip.Addr
	at   time.Time
}

func (s *strayCallers) note(unit ledger.Unit, from netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last == nil {
		s.last = map[ledger.Unit]strayCall{}
	}
	s.last[unit] = strayCall{from, time.Now()}
}

func (s *strayCallers) warnings(l ledger.Ledger) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var lines []string
	for _, unit := range slices.Sorted(maps.Keys(s.last)) {
		seen := s.last[unit]
		g, ok := l.Grant(unit)
		if !ok || g.Address == seen.from || time.Since(seen.at) > strayTTL {
			delete(s.last, unit)
			continue
		}
		lines = append(lines, fmt.Sprintf("%s is granted at %s, but a machine at %s has its key and is blocked; "+
			"uninstall a copy, or run the move-unit action if the address changed", unit, g.Address, seen.from))
	}
	return lines
}
