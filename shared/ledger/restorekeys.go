package ledger

import (
	"fmt"
	"reflect"
	"slices"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// KeyMaker is a Keyholder that can also make a key, and keep it in the vault.
type KeyMaker interface {
	Keyholder
	// Make returns a new key that owes nothing to the one before it.
	Make(catalog.KeyKind) (spec.SecretRef, error)
	// Follow returns the key that is to follow an old one. With renewal that is the same key, with a new certificate.
	Follow(kind catalog.KeyKind, old spec.SecretRef, renewal bool) (spec.SecretRef, error)
}

// MayHaveCutOff reports whether a restore may have made keys that the units from before it do not trust.
func (l Ledger) MayHaveCutOff() bool { return l.Version.Epoch > 1 && l.Keys.Now.Step > 0 }

// restoreKeys keeps the keys that the newest ledger names. Where the lost masters alone held one,
// it makes another: the key in the backup was retired, perhaps because it had leaked.
func restoreKeys(l *Ledger, r Restoration) (notes []string, err error) {
	if l.Keys.Now.Step == 0 && r.Replace == nil {
		return nil, nil
	}
	old := l.Keys
	l.Keys = old.cloned()
	k := &l.Keys
	k.Restored = old.Restored || !reflect.DeepEqual(r.Saved.Keys.Now.Keys, old.Now.Keys) || r.Saved.Keys.Restored
	lacks := func(ref spec.SecretRef) bool { return ref != FoundingKey && !r.Holds(ref) }
	k.Former = slices.DeleteFunc(k.Former, lacks)
	if !slices.ContainsFunc(old.Needed(), lacks) && r.Replace == nil {
		return nil, nil
	}
	// A unit that cannot verify the next ledger must find itself cut off, since only then does it ask a master directly.
	cutOff := lacks(k.Now.Keys[catalog.ModelKey].Use)
	var made catalog.KeyKinds
	for _, kind := range catalog.EveryKey().Without(catalog.CephKeys) {
		use, rotated := k.Now.Keys[kind]
		for _, ref := range use.Trusted() {
			if kind == catalog.SecretsKey && ref != use.Use && !lacks(ref) {
				k.retire(ref)
			}
		}
		switch saved := r.Saved.Keys.Now.Keys[kind].Use; {
		case lacks(use.Use) && !lacks(saved) && onlyRenewed(kind, r.Saved.Keys, old):
			use.Use, err = r.Keys.Follow(kind, saved, true)
		case lacks(use.Use) || r.Replace.Has(kind) || kind == catalog.GossipKey && cutOff:
			use.Use, err = r.Keys.Make(kind)
			made, rotated, k.Replaced[kind] = append(made, kind), true, r.Now
		}
		if err != nil {
			return nil, err
		}
		if rotated {
			k.Now.Keys[kind] = KeyUse{Use: use.Use}
		}
	}
	if made.Has(catalog.ModelKey) {
		link, err := r.Keys.HandOver(FoundingKey, k.Now.Keys[catalog.ModelKey].Use)
		if err != nil {
			return nil, err
		}
		k.Signers = Signers{link}
	}
	// With no state before, every node takes the new one at once.
	k.Before, k.Restored = nil, true
	k.Now.Step++
	if k.Now.Keys[catalog.KubernetesCA].Use != old.Now.Keys[catalog.KubernetesCA].Use || made.Has(catalog.ServiceAccountKey) || old.Rotation != nil && old.Rotation.ReachesPods() {
		k.Now.Reissued = l.Version
	}
	if old.Rotation != nil {
		k.Rotation = &Rotation{Kinds: old.Rotation.Kinds, Renewal: old.Rotation.Renewal, Force: old.Rotation.Force, Overlap: old.Rotation.Overlap, Stage: Sharing}
		notes = append(notes, fmt.Sprintf("the rotation of %s had not ended, so it starts again", old.Rotation.Kinds))
	}
	if made = made.Without(r.Replace...); len(made) > 0 {
		notes = append(notes, fmt.Sprintf("the saved data is from before a rotation of %s, so the masters made new keys and use no retired one; take a new backup", made))
	}
	if made.Has(catalog.KubernetesCA) {
		k.RestartAddons = r.Now
		notes = append(notes, "the Kubernetes authority is new, so everyone needs a new kubeconfig, and pods of yours that read it only as they start need a restart")
	}
	return notes, l.trust(r.Keys)
}

// onlyRenewed reports whether an authority has the key that it had when data was saved.
func onlyRenewed(kind catalog.KeyKind, saved, now Keys) bool {
	rotating := now.Rotation != nil && !now.Rotation.Renewal && now.Rotation.Kinds.Has(kind)
	return catalog.Authorities().Has(kind) && !rotating && saved.Replaced[kind].Equal(now.Replaced[kind])
}
