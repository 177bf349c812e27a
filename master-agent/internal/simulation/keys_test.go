package simulation

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"coven/master-agent/internal/rotation"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/test/sample"
)

var errLacksKey = errors.New("the master lacks a key")

// keyring is the keys on a machine. A key is only its reference, but for the model's, which do sign.
type keyring struct {
	w *world
	m *machine
}

func (k keyring) Holds(ref spec.SecretRef) bool {
	return ref == ledger.FoundingKey || slices.Contains(k.m.disk.vault, ref)
}

func (k keyring) holdsAll(refs []spec.SecretRef) bool {
	return !slices.ContainsFunc(refs, func(ref spec.SecretRef) bool { return !k.Holds(ref) })
}

func (k keyring) Make(catalog.KeyKind) (spec.SecretRef, error) {
	k.w.keysMade++
	ref := spec.SecretRef(fmt.Sprint("key-", k.w.keysMade))
	k.m.disk.vault = append(slices.Clip(k.m.disk.vault), ref)
	return ref, nil
}

func (k keyring) Follow(kind catalog.KeyKind, old spec.SecretRef, _ bool) (spec.SecretRef, error) {
	if kind == catalog.KubernetesCA && !k.Holds(old) {
		return "", errLacksKey
	}
	return k.Make(kind)
}

func (k keyring) modelKey(ref spec.SecretRef) (ed25519.PrivateKey, error) {
	if !k.Holds(ref) {
		return nil, errLacksKey
	}
	return sample.Private("model" + string(ref)), nil
}

func (keyring) FirstKey() ed25519.PrivateKey { return modelKey }

func (k keyring) SignLedger(l ledger.Ledger) (ledger.Signed, error) {
	key, err := k.modelKey(l.Keys.Now.Keys[catalog.ModelKey].Use)
	if err != nil {
		return nil, err
	}
	return l.Sign(key)
}

func (k keyring) HandOver(from, to spec.SecretRef) (ledger.Signed, error) {
	old, oldErr := k.modelKey(from)
	next, nextErr := k.modelKey(to)
	if err := errors.Join(oldErr, nextErr); err != nil {
		return nil, err
	}
	return ledger.Successor(old, ledger.KeyOf(next))
}

func (k keyring) Expires(spec.SecretRef) (time.Time, error) { return k.w.now.Add(time.Minute), nil }

func (keyring) Bundle(s ledger.KeyState) (string, error) {
	return fmt.Sprint(s.Keys[catalog.KubernetesCA].Trusted()), nil
}

func (keyring) TokenKeyID(ref spec.SecretRef) (string, error)   { return "id" + string(ref), nil }
func (keyring) Due(ledger.KeyState, time.Time) catalog.KeyKinds { return nil }

// storedData is the cluster's Secrets and tokens, which take a few tries to rewrite.
type storedData struct{ api kubeClient }

func (d storedData) Switch(context.Context, ledger.KeyState, ledger.Rotation) error {
	return d.api.do(func() error {
		if d.api.w.chance(30) {
			return rotation.Pending("writing the Secrets")
		}
		return nil
	})
}

func (d storedData) Retire(ctx context.Context, s ledger.KeyState, _ catalog.KeyKinds) error {
	return d.Switch(ctx, s, ledger.Rotation{})
}

func (d storedData) RestartAddons(ctx context.Context, s ledger.KeyState, _ time.Time) error {
	return d.Switch(ctx, s, ledger.Rotation{})
}

// rotate has the operator ask for some keys or for all.
func (w *world) rotate() {
	want := ledger.Rotation{Kinds: catalog.EveryKey().Without(catalog.CephKeys), Force: w.chance(40)}
	if w.chance(60) {
		want.Kinds = catalog.KeyKinds{want.Kinds[w.rand.IntN(len(want.Kinds))]}
	}
	if r := w.record.ledger.Keys.Rotation; r != nil {
		want.Kinds = r.Kinds
	}
	m := pick(w, w.machines, func(m *machine) bool { return m.hasAgent() && m.isMaster() && m.agent.View().Founded() })
	if m == nil {
		return
	}
	if worker := pick(w, w.machines, func(m *machine) bool { return !m.isMaster() && m.hasAgent() }); want.Force && worker != nil && !w.calm() && w.chance(40) {
		w.log("fault: %s %s for long", w.powerOff(worker), worker)
		worker.away = true
	}
	a := m.agent
	w.start(context.Background(), m, "rotate", func(ctx context.Context) {
		want, _, err := rotation.Request(a.View(), want)
		if err == nil {
			err = a.writer.Commit(ctx, func(l ledger.Ledger) (ledger.Ledger, error) { return ledger.BeginRotation(l, want) })
		}
		w.log("operator, through %s: rotate %s, force=%t: %v", m, want.Kinds, want.Force, cmp.Or(err, errors.New("done")))
	})
}

// fetch copies keys from the masters that know the unit and can be reached.
func (a *unitAgent) fetch(v relation.View, refs []spec.SecretRef) error {
	own := keyring{a.w, a.m}
	for _, ref := range refs {
		for _, g := range v.Masters() {
			m := a.w.machineOf(g)
			if !own.Holds(ref) && a.w.connected(a.m, m) && m.hasAgent() && (keyring{a.w, m}).Holds(ref) && m.agent.knows(a.m) {
				a.m.disk.vault = append(slices.Clip(a.m.disk.vault), ref)
			}
		}
	}
	if !own.holdsAll(refs) {
		return phase.Waiting("waiting for a master to supply a key")
	}
	return nil
}

func (a *unitAgent) knows(m *machine) bool {
	g, granted := a.store.Ledger().Holder(m.Key)
	return granted && g.Removal != ledger.Evicted
}

// followKeys is the agent's step of the same name.
func (a *unitAgent) followKeys(_ context.Context, p *phase.Pass) error {
	keys, bag := p.View.Keys, *cmp.Or(p.Record.Keys, new(relation.KeysBag))
	p.Record.Keys = &bag
	gossip := keys.Now.Keys[catalog.GossipKey]
	if err := a.fetch(p.View, gossip.Trusted()); err != nil {
		return err
	}
	if a.gossip = gossip; a.m.isMaster() {
		if err := a.fetch(p.View, keys.Needed()); err != nil {
			return err
		}
	}
	bag.Step = keys.Now.Step
	return nil
}

// checkPods stands for the phase that looks at the pods' tokens, which a restarted kubelet replaces.
func (a *unitAgent) checkPods(_ context.Context, p *phase.Pass) error {
	if r := p.View.Keys.Rotation; r != nil && r.Stage == ledger.Reissuing && p.Setup.Keys == p.View.Keys.Now.Step && !p.Trial {
		p.Record.Keys = &relation.KeysBag{Step: p.Record.Keys.Step, PodsAt: p.Setup.Keys}
	}
	return nil
}

// rendered is the part of a state of the keys that a machine's etcd or kubelet starts with.
func rendered(m *machine, s ledger.KeyState) ledger.KeyState {
	s.Step, s.Keys = 0, maps.Clone(s.Keys)
	maps.DeleteFunc(s.Keys, func(kind catalog.KeyKind, _ ledger.KeyUse) bool {
		return !m.isMaster() || kind == catalog.GossipKey || kind == catalog.ModelKey
	})
	if len(s.Keys) == 0 {
		s.Keys = nil
	}
	return s
}

func runsWith(m *machine, s ledger.KeyState) bool {
	return reflect.DeepEqual(m.disk.keys, rendered(m, s))
}

// gossips reports whether one agent's gossip gets to another, and can be decrypted there.
func (w *world) gossips(to, from *machine) bool {
	return to.hasAgent() && from.hasAgent() && w.hears(to, from) && slices.Contains(to.agent.gossip.Trusted(), from.agent.gossip.Use)
}

// peers reports whether the etcd members on two machines reach and trust each other.
func (w *world) peers(a, b *machine) bool {
	if !w.connected(a, b) {
		return false
	}
	first, second := a.disk.keys.Keys[catalog.EtcdCA], b.disk.keys.Keys[catalog.EtcdCA]
	return slices.Contains(first.Trusted(), second.Use) && slices.Contains(second.Trusted(), first.Use)
}

// askWhileCutOff is the direct call for the ledger, by a unit whose gossip reaches no other master.
func (w *world) askWhileCutOff(m *machine) {
	l := m.agent.store.Ledger()
	others := l.Select(func(g ledger.Grant) bool { return g.Unit != m.Unit })
	heard := func(g ledger.Grant) bool { return !m.agent.lost(g.Unit) }
	if slices.ContainsFunc(others, func(g ledger.Grant) bool {
		return heard(g) && (g.Role == catalog.Master || len(l.Masters()) == 1 && m.isMaster())
	}) {
		return
	}
	for _, g := range others {
		if other := w.machineOf(g); w.connected(m, other) && other.hasAgent() && w.chance(30) {
			if theirs := other.agent.store.SignedLedger(); g.Role == catalog.Master {
				_ = m.agent.store.MergeRestored(theirs)
			} else {
				_ = m.agent.store.MergeLedger(theirs)
			}
		}
	}
}

// rejoin is the operator's command for the units that missed a restore.
func (w *world) rejoin() {
	l := w.record.ledger
	for _, m := range w.machines {
		if l.MayHaveCutOff() && m.hasAgent() && m.agent.store.Ledger().Version.Epoch < l.Version.Epoch {
			must(0, m.agent.store.MergeRestored(w.record.signed[l.Version]))
		}
	}
}

// keysLostForGood reports whether no master that is left holds the keys in use, as after a lone master was reverted.
func (w *world) keysLostForGood() bool {
	l := w.record.ledger
	return slices.ContainsFunc(l.Keys.InUse(catalog.EveryKey()...), func(ref spec.SecretRef) bool {
		return !slices.ContainsFunc(l.Masters(), func(g ledger.Grant) bool { return !w.gone(g) && (keyring{w, w.machineOf(g)}).Holds(ref) })
	})
}

// checkStep follows a commit that has moved a rotation on. A step works together only with the one
// before it, so every unit that counts must have taken that one.
func (w *world) checkStep(old, l ledger.Ledger) {
	r := old.Keys.Rotation
	if r == nil || l.Keys.Rotation != nil && l.Keys.Rotation.Stage == r.Stage {
		return
	}
	if l.Keys.Rotation == nil {
		w.counts["end a rotation"]++
	}
	for _, g := range old.Grants {
		m := w.machineOf(g)
		// A unit whose disk went back catches up by itself.
		if m == nil || m.disk.setup.Good == nil || g.Removal != "" || m.wasReverted {
			continue
		}
		gossips := !m.hasAgent() || !r.Kinds.Has(catalog.GossipKey) || reflect.DeepEqual(m.agent.gossip, old.Keys.Now.Keys[catalog.GossipKey])
		switch taken := runsWith(m, old.Keys.Now) && gossips; {
		case m.isMaster() && !(keyring{w, m}).holdsAll(old.Keys.Needed()):
			w.fail("the rotation leaves stage %s, and %s lacks a key", r.Stage, m)
		case taken || !m.isMaster() && (r.Stage == ledger.Sharing || !r.ReachesPods() && gossips):
		case m.isMaster() || !r.Force:
			w.fail("the rotation leaves stage %s, which %s has not taken", r.Stage, m)
		default:
			w.counts["rotate without a worker"]++
		}
	}
}

// checkNoRetiredKey fails if a restore trusts a key that the survivors knew to be retired.
func (w *world) checkNoRetiredKey(surveyed, restored ledger.Ledger, madeBefore int) {
	for _, kind := range catalog.EveryKey() {
		for _, ref := range restored.Keys.Now.Keys[kind].Trusted() {
			var number int
			// The founding key has no number.
			_, _ = fmt.Sscanf(string(ref), "key-%d", &number)
			if number > madeBefore {
				w.counts["make a key in a restore"]++
			} else if !slices.Contains(surveyed.Keys.Now.Keys[kind].Trusted(), ref) {
				w.fail("the restore brings back the retired %s %q", kind, ref)
			}
		}
	}
}
