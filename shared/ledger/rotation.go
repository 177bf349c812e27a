package ledger

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// Stage is a part of a rotation that every unit finishes before the next begins.
type Stage string

// The stages.
const (
	// Sharing makes the new keys, and gives them to every master.
	Sharing Stage = "share"
	// Trusting has every unit accept both the old keys and the new.
	Trusting Stage = "trust"
	// Switching has the masters sign and encrypt with the new keys.
	Switching Stage = "switch"
	// Reissuing replaces the kubelets' certificates and the pods' tokens.
	Reissuing Stage = "reissue"
	// Retiring has every unit refuse the old keys.
	Retiring Stage = "retire"
)

// Stages lists the stages in their order.
func Stages() []Stage { return []Stage{Sharing, Trusting, Switching, Reissuing, Retiring} }

// Rotation is a replacement of keys that is under way. It is all that a new leader needs to go on.
type Rotation struct {
	Kinds catalog.KeyKinds `json:"kinds"`
	// Renewal is set if the authorities only get new certificates for the keys that they have.
	Renewal bool `json:"renewal,omitempty"`
	// Force goes on without workers that are off or stuck, and without pods that keep an old token.
	Force bool `json:"force,omitempty"`
	// Overlap is the least time for which Reissuing lasts.
	Overlap time.Duration `json:"overlap,omitempty"`

	Stage Stage     `json:"stage"`
	Since time.Time `json:"since,omitzero"`
	// New has the new keys, once the leader has made them. Ceph's are in Storage.
	New map[catalog.KeyKind]spec.SecretRef `json:"new,omitempty"`
	// OldTokens is the key ID in the tokens that the old service-account key signed.
	OldTokens string `json:"oldTokens,omitempty"`
	// Reissued is when the nodes had all replaced their certificates and their pods' tokens.
	Reissued time.Time `json:"reissued,omitzero"`
}

// Subject says what is rotated.
func (r Rotation) Subject() string {
	if r.Renewal {
		return "renewing " + r.Kinds.String()
	}
	return "rotating " + r.Kinds.String()
}

// String also says how far that has come.
func (r Rotation) String() string {
	return fmt.Sprintf("%s, stage %d of %d (%s)", r.Subject(), slices.Index(Stages(), r.Stage)+1, len(Stages()), r.Stage)
}

// ReachesControlPlane reports whether the rotation replaces something that the static pods read.
func (r Rotation) ReachesControlPlane() bool {
	return r.Kinds.Has(append(catalog.Authorities(), catalog.ServiceAccountKey, catalog.SecretsKey)...)
}

// ReachesPods reports whether the rotation replaces something that pods hold.
func (r Rotation) ReachesPods() bool {
	return r.Kinds.Has(catalog.KubernetesCA, catalog.ServiceAccountKey)
}

// Reissues reports whether units get new certificates in a stage. That restarts the kubelets, which gives pods new tokens.
func (r Rotation) Reissues(s Stage) bool {
	return s == Reissuing && r.ReachesPods() || (s == Trusting || s == Retiring) && r.Kinds.Has(catalog.KubernetesCA)
}

// RotateCommand words the command that starts or resumes a rotation.
func RotateCommand(l Ledger, kinds catalog.KeyKinds, force bool) string {
	what := kinds.Names()
	if kinds.IsAll() {
		what = []string{catalog.AllKeys}
	}
	words, flag := catalog.ActRotate+" "+strings.Join(what, " "), " --"+catalog.ParamForce
	if l.Juju {
		words, flag = fmt.Sprintf("run %s/leader %s %s=%s", l.Spec.MasterApp(), catalog.ActRotate, catalog.ParamWhat, strings.Join(what, ",")), " "+catalog.ParamForce+"=true"
	}
	if force {
		words += flag
	}
	return l.Command(words)
}

// RotationAdvice is for a master that was removed with its disk not cleaned.
func RotationAdvice(l Ledger, master Unit) string {
	return fmt.Sprintf("the disk of %s still holds the cluster's keys; unless it is wiped or destroyed, run: %s", master, RotateCommand(l, catalog.EveryKey(), false))
}

func editKeys(l Ledger, edit func(*Ledger, *Keys) error) (Ledger, error) {
	return revise(l, func(n *Ledger) error {
		n.Keys = n.Keys.cloned()
		return edit(n, &n.Keys)
	})
}

// BeginRotation returns the ledger with a rotation started. If one of those keys is under way already, it
// takes the request's Force and Overlap, and tries again after a halt.
func BeginRotation(l Ledger, want Rotation) (Ledger, error) {
	if l.Storage == nil {
		if want.Kinds = want.Kinds.Without(catalog.CephKeys); len(want.Kinds) == 0 {
			return l, errors.New("the cluster is connected to no Ceph, so it has no such keys")
		}
	}
	return editKeys(l, func(n *Ledger, k *Keys) error {
		if r := k.Rotation; r != nil {
			if r.Renewal != want.Renewal || len(want.Kinds.Without(r.Kinds...)) > 0 {
				return fmt.Errorf("the masters are %s; start another rotation when that has ended", r)
			}
			if r.Force, r.Overlap = want.Force, want.Overlap; n.Rollout.Halt.Renewal {
				n.Rollout.resumeRenewals()
			}
			return nil
		}
		if leaving := l.Select(func(g Grant) bool { return g.Role == catalog.Master && !g.Alive() }); len(leaving) > 0 {
			return fmt.Errorf("%s would get the new keys; wait until its removal has ended", leaving[0].Unit)
		}
		want.Stage = Sharing
		k.Rotation = &want
		return nil
	})
}

// nextStep starts a step, which every unit must take before the rotation goes on.
func (k *Keys) nextStep(old Keys) {
	k.Before = &old.Now
	k.Now.Step++
}

// ShareKeys returns the ledger with the rotation's new keys. Nothing trusts them yet, so a leader that lacks them may replace them.
func ShareKeys(l Ledger, fresh map[catalog.KeyKind]spec.SecretRef, oldTokens string) (Ledger, error) {
	return editKeys(l, func(_ *Ledger, k *Keys) error {
		if k.Rotation == nil || k.Rotation.Stage != Sharing {
			return ErrChanged
		}
		k.Rotation.New, k.Rotation.OldTokens = fresh, oldTokens
		k.nextStep(l.Keys)
		return nil
	})
}

// Keyholder derives from the keys themselves what the ledger says of them.
type Keyholder interface {
	// Bundle returns the certificates of the Kubernetes authorities that a state trusts, in PEM.
	Bundle(KeyState) (string, error)
	// Expires returns the end of a Kubernetes authority's certificate.
	Expires(spec.SecretRef) (time.Time, error)
	// HandOver returns the entry of Signers by which one key of the model hands over to another.
	HandOver(from, to spec.SecretRef) (Signed, error)
}

// NextStage returns the ledger with its rotation at the next stage, or ended.
func NextStage(l Ledger, holder Keyholder, now time.Time) (Ledger, error) {
	return editKeys(l, func(n *Ledger, k *Keys) error {
		r := k.Rotation
		if r == nil {
			return ErrChanged
		}
		if r.Stage == Retiring {
			for _, kind := range r.Kinds {
				if !r.Renewal {
					k.Replaced[kind] = now
				}
			}
			k.Rotation, k.Before = nil, nil
			return nil
		}
		r.Stage, r.Since = Stages()[slices.Index(Stages(), r.Stage)+1], now
		k.nextStep(l.Keys)
		for kind, fresh := range r.New {
			switch use := k.Now.Keys[kind]; r.Stage {
			case Trusting:
				k.Now.Keys[kind] = KeyUse{Use: use.Use, Both: []spec.SecretRef{use.Use, fresh}}
			case Switching:
				k.Now.Keys[kind] = KeyUse{Use: fresh, Both: use.Both}
			case Retiring:
				k.Now.Keys[kind] = KeyUse{Use: fresh}
			}
		}
		if r.Reissues(r.Stage) {
			k.Now.Reissued = n.Version
		}
		if err := enterStage(n, l.Keys.Now, holder); err != nil {
			return err
		}
		return n.trust(holder)
	})
}

// enterStage does what some kinds need at the start of a stage. old is the state before it.
func enterStage(l *Ledger, old KeyState, holder Keyholder) error {
	k, r := &l.Keys, l.Keys.Rotation
	if r.Stage == Trusting && r.Kinds.Has(catalog.CephKeys) && l.Storage != nil {
		l.Storage = new(RotateStorageKeys(*l.Storage))
	}
	if r.Stage == Switching && r.Kinds.Has(catalog.ModelKey) {
		link, err := holder.HandOver(old.Keys[catalog.ModelKey].Use, r.New[catalog.ModelKey])
		if err != nil {
			return err
		}
		k.Signers = append(k.Signers, link)
	}
	if r.Stage == Retiring && r.Kinds.Has(catalog.SecretsKey) {
		k.retire(old.Keys[catalog.SecretsKey].Both[0])
	}
	if r.Stage == Retiring && r.Kinds.Has(catalog.KubernetesCA) {
		ends, err := holder.Expires(old.Keys[catalog.KubernetesCA].Both[0])
		if err != nil {
			return err
		}
		if halfWay := r.Since.Add(ends.Sub(r.Since) / 2).Truncate(time.Second); k.RestartAddons.IsZero() || halfWay.Before(k.RestartAddons) {
			k.RestartAddons = halfWay
		}
	}
	return nil
}

// trust notes the Kubernetes authorities of the present keys.
func (l *Ledger) trust(holder Keyholder) error {
	if _, rotated := l.Keys.Now.Keys[catalog.KubernetesCA]; !rotated {
		return nil
	}
	bundle, err := holder.Bundle(l.Keys.Now)
	l.CAHash = hashCA(bundle)
	return err
}

// MarkReissued returns the ledger with the time at which the nodes had all replaced their pods' tokens.
func MarkReissued(l Ledger, now time.Time) (Ledger, error) {
	return editKeys(l, func(_ *Ledger, k *Keys) error {
		if k.Rotation == nil || k.Rotation.Stage != Reissuing {
			return ErrChanged
		}
		k.Rotation.Reissued = now
		return nil
	})
}

// EndRestoredKeys returns the ledger once restored data holds nothing of older keys.
func EndRestoredKeys(l Ledger) (Ledger, error) {
	return editKeys(l, func(_ *Ledger, k *Keys) error { k.Restored = false; return nil })
}

// EndAddonsRestart returns the ledger once the add-ons' pods are being replaced.
func EndAddonsRestart(l Ledger) (Ledger, error) {
	return editKeys(l, func(_ *Ledger, k *Keys) error { k.RestartAddons = time.Time{}; return nil })
}
