package shutout

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"coven/shared/access"
	"coven/shared/agent"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/waiting"
)

// cutPauses come before the two rounds of cutting. The first lets the API server learn of the
// removal, so that a client that connects again is refused. The second round is for a slow one.
var cutPauses = []time.Duration{1500 * time.Millisecond, 3 * time.Second}

// EndStreams ends the watches, logs and exec sessions that removed callers have open, until ctx ends.
//
// The API server checks a stream only as it starts, and tells nobody which connection carries it. So this closes all
// connections from the stream's address. A node's address is in its grant, and anyone else's is in the audit log.
func EndStreams(ctx context.Context, replica *agent.Replica, log *slog.Logger) {
	changed := onNewLedger(replica)
	// The first look is for those who were removed while the agent was stopped.
	seen := replica.Ledger()
	for missed := len(seen.Access.Removed)+len(seen.Revoked) > 0; ; missed = false {
		now := replica.Ledger()
		if nodes, others := removedSince(seen, now); len(nodes) > 0 || others || missed {
			for _, pause := range cutPauses {
				if !waiting.Sleep(ctx, pause) {
					return
				}
				addresses, unread := nodes, error(nil)
				if others || missed {
					addresses, unread = streamAddresses(access.RemovedIn(now))
					addresses = append(addresses, nodes...)
				}
				if err := errors.Join(unread, cut(addresses, log)); err != nil {
					log.Warn("cannot end the open streams of those who were removed; the restart action ends all streams", "error", err)
				}
			}
		}
		seen = now
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
	}
}

// removedSince lists the addresses of the nodes that have lost their access, and of their pods. It leaves out
// those that another node has taken. others is set if anyone else has lost their access.
func removedSince(old, now ledger.Ledger) (nodes []netip.Prefix, others bool) {
	holds := func(g ledger.Grant) bool { return g.Unit != "" && g.Removal != ledger.Evicted }
	for _, was := range old.Select(holds) {
		if g, _ := now.Grant(was.Unit); holds(g) {
			continue
		}
		others = others || was.Role == catalog.E2E
		nodes = append(nodes, addressesOf(was)...)
	}
	if len(nodes) > 0 {
		for _, g := range now.Select(holds) {
			taken := addressesOf(g)
			nodes = slices.DeleteFunc(nodes, func(p netip.Prefix) bool { return slices.Contains(taken, p) })
		}
	}
	holders := access.Holders(now)
	return nodes, others || slices.ContainsFunc(access.Holders(old), func(name string) bool { return !slices.Contains(holders, name) })
}

func addressesOf(g ledger.Grant) []netip.Prefix {
	if !g.Role.IsNode() {
		return nil
	}
	return append(g.Subnets(), netip.PrefixFrom(g.Address, g.Address.BitLen()))
}

func cut(addresses []netip.Prefix, log *slog.Logger) error {
	if len(addresses) == 0 {
		return nil
	}
	closed, err := closeConnections(catalog.APIServerPort, addresses)
	if closed > 0 {
		log.Info("close the connections to the API from the addresses of those who were removed", "addresses", addresses, "connections", closed)
	}
	return err
}
