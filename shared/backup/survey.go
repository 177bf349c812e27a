package backup

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
)

const (
	askTimeout = 5 * time.Second
	// loginTime is the extra time for a call that goes through a detour, such as SSH.
	loginTime   = 10 * time.Second
	askParallel = 128
)

// Survivors is what Survey found of a model.
type Survivors struct {
	// Newest is the latest ledger that anyone has.
	Newest ledger.Ledger
	Signed ledger.Signed
	// Answering lists its grants whose agents answered.
	Answering []ledger.Grant
}

// Answers reports whether the unit's agent answered.
func (s Survivors) Answers(unit ledger.Unit) bool {
	return slices.ContainsFunc(s.Answering, func(g ledger.Grant) bool { return g.Unit == unit })
}

// Survey finds a model's newest ledger and its live units. It asks every unit in the newest known ledger, and
// repeats if one has a newer ledger. It also tries the addresses in machines, in case no known unit is left. It
// changes nothing. The last of known is the caller's own ledger, or nil if it has only saved ones.
func Survey(ctx context.Context, key ed25519.PrivateKey, known []ledger.Signed, machines []netip.Addr, detour api.Detour) (Survivors, error) {
	store, err := relation.NewStore(ledger.KeyOf(key), known[0])
	for _, signed := range known[1:] {
		if err == nil && signed != nil {
			err = store.MergeRestored(signed)
		}
	}
	if err != nil {
		return Survivors{}, err
	}
	client, err := api.NewClient(key, netip.Addr{})
	if err != nil {
		return Survivors{}, err
	}
	client.Via(detour)
	timeout := askTimeout
	if detour != nil {
		timeout += loginTime
	}
	// Saved data knows nothing of a later restore that made new keys, so then any survivor is believed.
	onlySaved := known[len(known)-1] == nil
	var answered sync.Map
	var g errgroup.Group
	g.SetLimit(askParallel)
	ask := func(peer api.Peer, call func(context.Context) (ledger.Signed, error)) {
		g.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			// An agent that refuses, or holds a ledger that this Coven cannot read, is still alive.
			signed, err := call(ctx)
			if err == nil || api.IsFinal(err) {
				answered.Store(peer, true)
			}
			if err != nil || peer.Unit == "" && !signedBy(key, signed) {
				return nil
			}
			if onlySaved || slices.ContainsFunc(store.Ledger().Masters(), func(g ledger.Grant) bool { return g.Key == peer.Key }) {
				return store.MergeRestored(signed)
			}
			return store.MergeLedger(signed)
		})
	}
	for _, address := range machines {
		if slices.ContainsFunc(store.Ledger().Grants, func(g ledger.Grant) bool { return g.Address == address }) {
			continue
		}
		for _, charm := range catalog.Charms() {
			ask(api.Peer{}, func(ctx context.Context) (ledger.Signed, error) {
				return client.LedgerAt(ctx, netip.AddrPortFrom(address, charm.Ports.API))
			})
		}
	}
	asked := map[api.Peer]bool{}
	for {
		l := store.Ledger()
		for _, grant := range l.Grants {
			if peer := api.PeerOf(grant); !asked[peer] {
				asked[peer] = true
				ask(peer, func(ctx context.Context) (ledger.Signed, error) { return client.Ledger(ctx, peer) })
			}
		}
		if err := g.Wait(); err != nil {
			return Survivors{}, err
		}
		if store.Ledger().Version == l.Version {
			answering := l.Select(func(g ledger.Grant) bool { _, ok := answered.Load(api.PeerOf(g)); return ok })
			return Survivors{Newest: l, Signed: store.SignedLedger(), Answering: answering}, cmp.Or(ctx.Err(), l.Understood())
		}
	}
}

// signedBy reports whether a ledger is this model's.
func signedBy(key ed25519.PrivateKey, signed ledger.Signed) bool {
	_, err := ledger.Open(ledger.KeyOf(key), signed)
	return err == nil
}
