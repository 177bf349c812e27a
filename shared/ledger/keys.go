package ledger

import (
	"maps"
	"slices"
	"time"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// Keys says which of the cluster's keys are in use. It is zero until the first rotation.
type Keys struct {
	Now KeyState `json:"now,omitzero"`
	// Before is the state of the step before, which a node keeps until its turn. It is set only during a rotation.
	Before   *KeyState `json:"before,omitempty"`
	Rotation *Rotation `json:"rotation,omitempty"`
	// Signers leads from the model's first key to the one that signs this ledger.
	Signers Signers `json:"signers,omitempty"`
	// Replaced has when each kind was last rotated.
	Replaced map[catalog.KeyKind]time.Time `json:"replaced,omitempty"`
	// Former lists retired keys of Secrets, which a restore needs to read an older snapshot.
	Former []spec.SecretRef `json:"former,omitempty"`
	// RestartAddons is when the add-ons' pods are to be replaced, since the authority that they started
	// with will stop vouching for the API. Some read it only once. It is zero if there is no need.
	RestartAddons time.Time `json:"restartAddons,omitzero"`
	// Restored is set from a restore until the leader has replaced what the data holds of older keys.
	Restored bool `json:"restored,omitempty"`
}

// maxFormerKeys bounds Keys.Former. A backup holds its own keys, so this limits only the age of a bare snapshot.
const maxFormerKeys = 32

// FoundingKey refers to the key that a cluster was founded with. Every later key is a secret in the vault.
const FoundingKey spec.SecretRef = ""

// KeyState is the keys of one step of a rotation. Each step works together with the one before it.
type KeyState struct {
	// Step counts the steps of all rotations.
	Step uint64 `json:"step,omitempty"`
	// Keys lacks the kinds that were never rotated.
	Keys map[catalog.KeyKind]KeyUse `json:"keys,omitempty"`
	// Reissued is the ledger from which units last had to get new certificates.
	Reissued Version `json:"reissued,omitzero"`
}

// KeyUse is the key of one kind that signs or encrypts, and those that are trusted.
type KeyUse struct {
	Use spec.SecretRef `json:"use,omitempty"`
	// Both has the old key and then the new one, while both are trusted.
	Both []spec.SecretRef `json:"both,omitempty"`
}

// Trusted lists the keys that are accepted, the older first.
func (u KeyUse) Trusted() []spec.SecretRef {
	if u.Both != nil {
		return u.Both
	}
	return []spec.SecretRef{u.Use}
}

// At returns the keys of a node whose setup names a step. A node that has missed more than one step
// gets the present keys, since its own no longer work.
func (k Keys) At(step uint64) KeyState {
	if k.Before != nil && k.Before.Step == step {
		return *k.Before
	}
	return k.Now
}

// LastReplaced is when the latest rotation ended. It is zero if none has.
func (k Keys) LastReplaced() (last time.Time) {
	for _, at := range k.Replaced {
		if at.After(last) {
			last = at
		}
	}
	return last
}

// InUse lists the secrets of some kinds that a unit needs for the present step and the one before.
func (k Keys) InUse(kinds ...catalog.KeyKind) (refs []spec.SecretRef) {
	for _, kind := range kinds {
		refs = append(refs, k.Now.Keys[kind].Trusted()...)
		if k.Before != nil {
			refs = append(refs, k.Before.Keys[kind].Trusted()...)
		}
	}
	return inVault(refs)
}

// Needed lists the secrets that each master must hold before a rotation goes on.
func (k Keys) Needed() []spec.SecretRef {
	refs := k.InUse(catalog.EveryKey()...)
	if k.Rotation != nil {
		refs = slices.AppendSeq(refs, maps.Values(k.Rotation.New))
	}
	return inVault(refs)
}

// Refs lists all the secrets that the keys refer to.
func (k Keys) Refs() []spec.SecretRef { return inVault(append(k.Needed(), k.Former...)) }

// inVault sorts references, and drops repeats and FoundingKey.
func inVault(refs []spec.SecretRef) []spec.SecretRef {
	slices.Sort(refs)
	return slices.DeleteFunc(slices.Compact(refs), func(ref spec.SecretRef) bool { return ref == FoundingKey })
}

// cloned returns a copy that can be edited. Its maps are not nil.
func (k Keys) cloned() Keys {
	k.Now.Keys = maps.Collect(maps.All(k.Now.Keys))
	k.Replaced = maps.Collect(maps.All(k.Replaced))
	k.Signers, k.Former = slices.Clone(k.Signers), slices.Clone(k.Former)
	if k.Rotation != nil {
		k.Rotation = new(*k.Rotation)
	}
	return k
}

// retire keeps a key of Secrets for older snapshots.
func (k *Keys) retire(ref spec.SecretRef) {
	if ref != FoundingKey && !slices.Contains(k.Former, ref) {
		k.Former = append(k.Former[max(0, len(k.Former)+1-maxFormerKeys):], ref)
	}
}
