package agent

import (
	"context"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/gossip"
	"coven/shared/ledger"
	"coven/shared/pki"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/shared/waiting"
)

const (
	// KeysStep names the step in which a unit follows a rotation of keys.
	KeysStep = "keys"
	// A unit whose gossip reaches no master asks for the ledger every askEvery, of the masters and of askOthers more units.
	askEvery, askOthers = 5 * time.Second, 2
)

// keyring keeps a unit in its model's gossip while the gossip key is rotated, and brings it back if it missed that.
type keyring struct {
	unit *Unit
	pool *gossip.Pool
}

// gossipKeyOf returns a key that the ledger names, if the unit holds it.
func (u *Unit) gossipKeyOf(ref spec.SecretRef) ([]byte, error) {
	if ref == ledger.FoundingKey {
		return u.gossipKey, nil
	}
	value, _ := u.Vault.Get(ref)
	key, err := base64.StdEncoding.DecodeString(value)
	if err != nil || len(key) != gossip.KeyBytes {
		return nil, fmt.Errorf("the vault lacks gossip key %.26s", ref)
	}
	return key, nil
}

// firstGossipKey is the key to start with. A unit that lacks the present one takes a random key, and never a retired one.
func (u *Unit) firstGossipKey() []byte {
	if key, err := u.gossipKeyOf(u.Replica.Ledger().Keys.Now.Keys[catalog.GossipKey].Use); err == nil {
		return key
	}
	return pki.RandomBytes(gossip.KeyBytes)
}

// follow fetches the keys that the unit is entitled to, gives gossip its own, and reports the step as taken.
func (k keyring) follow(ctx context.Context, p *phase.Pass) error {
	keys, bag := p.View.Keys, relation.KeysBag{}
	if p.Record.Keys != nil {
		bag = *p.Record.Keys
	}
	// The record shares its bags with the store, so this is a copy.
	p.Record.Keys = &bag
	use := keys.Now.Keys[catalog.GossipKey]
	if _, err := k.unit.Vault.FetchAll(ctx, p, use.Trusted()...); err != nil {
		return err
	}
	var ring [][]byte
	for _, ref := range append([]spec.SecretRef{use.Use}, use.Trusted()...) {
		key, err := k.unit.gossipKeyOf(ref)
		if err != nil {
			return err
		}
		ring = append(ring, key)
	}
	if err := k.pool.UseKeys(ring[0], ring[1:]...); err != nil {
		return err
	}
	if p.Self.Role == catalog.Master {
		if _, err := k.unit.Vault.FetchAll(ctx, p, keys.Needed()...); err != nil {
			return err
		}
	}
	bag.Step = keys.Now.Step
	return nil
}

// askWhileCutOff fetches the ledger by the direct call while gossip reaches no other master. A unit that was
// off during a rotation of the gossip key learns of it in no other way.
func (k keyring) askWhileCutOff(ctx context.Context) {
	u := k.unit
	for waiting.Sleep(ctx, askEvery) {
		others := u.Replica.Ledger().Select(func(g ledger.Grant) bool { return g.Unit != u.Name })
		masters := slices.DeleteFunc(slices.Clone(others), func(g ledger.Grant) bool { return g.Role != catalog.Master })
		reachable := k.pool.Reachable()
		heard := func(g ledger.Grant) bool { return slices.Contains(reachable, g.Unit) }
		if slices.ContainsFunc(masters, heard) || len(masters) == 0 && len(reachable) > 1 {
			continue
		}
		rand.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
		ask := func(grants []ledger.Grant, take func(ledger.Signed) error) {
			var sources []ledgerSource
			for _, g := range grants {
				sources = append(sources, func(ctx context.Context) (ledger.Signed, error) { return u.Client.Ledger(ctx, api.PeerOf(g)) })
			}
			for _, signed := range collectLedgers(ctx, sources) {
				if err := take(signed); err != nil {
					u.Log.Debug("cannot use another unit's ledger", "error", err)
				}
			}
		}
		ask(masters, u.Replica.AcceptRestored)
		ask(others[:min(len(others), askOthers)], u.Replica.Learn)
	}
}
