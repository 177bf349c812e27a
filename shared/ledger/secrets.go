package ledger

import (
	"slices"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// SecretNamer returns the function that gives a secret its reference in this ledger.
// That is the keyed one, unless an earlier Coven left the plain one in the ledger:
// agents that are not refreshed yet still need that.
func SecretNamer(l Ledger, key spec.SecretKey) func(spec.SecretRef) spec.SecretRef {
	named := l.SecretRefs()
	return func(ref spec.SecretRef) spec.SecretRef {
		if slices.Contains(named, ref) {
			return ref
		}
		return key.Keyed(ref)
	}
}

// KeySecrets returns the proposal with its secrets named as this ledger is to name them.
func KeySecrets(l Ledger, p Proposal, key spec.SecretKey) Proposal {
	name := SecretNamer(l, key)
	if p.Configure != nil {
		p.Configure = &Configuration{App: p.Configure.App, Application: p.Configure.MapRefs(name)}
	}
	if p.Edit != nil {
		edit := *p.Edit
		edit.Applications = spec.Spec{Applications: edit.Applications}.MapRefs(name).Applications
		p.Edit = &edit
	}
	values := spec.Secrets{}
	for ref, value := range p.Secrets {
		values[name(ref)] = value
	}
	p.Secrets = values
	return p
}

// WithKeyedSecrets returns the ledger, at the same version, with no plain reference left.
func WithKeyedSecrets(l Ledger, key spec.SecretKey) Ledger {
	ceph := l.Spec.Ceph()
	l.Spec = l.Spec.MapRefs(key.Keyed)
	l.Held = spec.Spec{Applications: l.Held}.MapRefs(key.Keyed).Applications
	l.Former = slices.Clone(l.Former)
	for i, f := range l.Former {
		l.Former[i].Ref = key.Keyed(f.Ref)
	}
	if l.Storage != nil {
		s := *l.Storage
		s.Controller.Key, s.Node.Key = key.Keyed(s.Controller.Key), key.Keyed(s.Node.Key)
		// Source is a digest of the Ceph options, which include the reference to the administrator's key.
		// A Source that matched the old reference is computed again for the keyed one. Otherwise the leader
		// would set Ceph up again, with an administrator's key that may have been revoked.
		if s.Source = ""; l.Storage.Source == s.SourceOf(ceph) {
			s.Source = s.SourceOf(l.Spec.Ceph())
		}
		l.Storage = &s
	}
	return mapAddons(l, func(a Addons) Addons {
		a.Master = a.Master.MapRefs(key.Keyed)
		return a
	})
}

// Rekey returns the next ledger, in which every reference is keyed. The values stay,
// so nodes take the new revision with no restart, and a halt stays in force.
func Rekey(l Ledger, key spec.SecretKey) Ledger {
	if !slices.ContainsFunc(l.SecretRefs(), spec.SecretRef.Plain) {
		return l
	}
	n := WithKeyedSecrets(l, key)
	n.Version.Revision++
	if slices.ContainsFunc(l.Spec.Refs(), spec.SecretRef.Plain) {
		n.Spec.Revision++
		if _, halted := l.Halted(); halted {
			n.Rollout.Halt.Revision = n.Spec.Revision
		}
	}
	return n
}

// The masters keep up to formerBytes of the large values that only earlier revisions name. That is
// room for all the sets of one revision, so the last change can always be rolled back.
const formerBytes, largeSecretBytes = catalog.MaxManifestBytes, 256 << 10

// ForgetLargeSecrets returns the ledger without the oldest of the large values that it keeps for a rollback.
// Otherwise each master's disk and each backup could hold every version of the extra manifests in the history.
func ForgetLargeSecrets(l Ledger, size func(spec.SecretRef) int) Ledger {
	l.Former = slices.Clone(l.Former)
	total := 0
	for i, f := range slices.Backward(l.Former) {
		if bytes := size(f.Ref); bytes == 0 && f.Revision+1 == l.Spec.Revision {
			// The value that has just been replaced was lost, and the masters would wait for it in vain.
			l.Former = slices.Delete(l.Former, i, i+1)
		} else if bytes >= largeSecretBytes {
			if total += bytes; total > formerBytes {
				l.Former = slices.Delete(l.Former, i, i+1)
			}
		}
	}
	return l
}
