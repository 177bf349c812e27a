package recovery

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"coven/master-agent/internal/authority"
	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent/api"
	"coven/shared/backup"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/shared/node/apiproxy"
	"coven/shared/payload"
	"coven/shared/spec"
)

// restoration is what every kind of restore needs: a snapshot, the keys, and the survivors' ledger.
type restoration struct {
	ledger.Restoration
	ring      authority.Keyring
	etcd      *etcd.Pool
	snapshot  string
	survivors backup.Survivors
}

// observe asks every master's etcd at once whether it runs.
func (r restoration) observe(ctx context.Context) Observed {
	o := Observed{Survivors: r.survivors, Members: map[ledger.Unit]etcd.Status{}, Data: etcd.Folder{}.Data()}
	masters := r.survivors.Newest.Masters()
	var members etcd.Members
	for _, g := range masters {
		members = append(members, etcd.MemberOf(g))
	}
	// After a rotation the saved keys cannot call a member, so whatever has its port counts as one.
	authorities := r.survivors.Newest.Keys.InUse(catalog.EtcdCA)
	unverifiable := slices.ContainsFunc(authorities, func(ref spec.SecretRef) bool { return !r.ring.Holds(ref) })
	for i, answer := range r.etcd.Voters(ctx, members) {
		if answer.Status != (etcd.Status{}) || unverifiable && apiproxy.Listens(ctx, netip.AddrPortFrom(masters[i].Address, catalog.EtcdClientPort)) {
			o.Members[masters[i].Unit] = answer.Status
		}
	}
	return o
}

// commit commits the restore, which is the point of no return.
func (rs *Restorer) commit(r restoration) (out api.Restored, err error) {
	if r.Saved, _, err = backup.SnapshotLedger(r.snapshot, ledger.KeyOf(r.ring.FirstKey())); err != nil {
		return out, err
	}
	if err := checkAge(r.snapshot, r.survivors.Newest); err != nil {
		return out, err
	}
	self, _ := r.survivors.Newest.Grant(r.Self)
	for _, e := range r.Admit {
		if e.Unit == r.Self {
			self.Enrolment = e
		}
	}
	cluster, err := etcd.NewRestoredCluster(etcd.MemberOf(self))
	if err != nil {
		return out, err
	}
	r.EtcdID, r.Holds, r.Now = cluster.ID, r.ring.Holds, time.Now().UTC().Truncate(time.Second)
	r.Keys = secrets.Maker{Keyring: r.ring, Store: rs.Unit.Vault, Spec: func() spec.Spec { return r.survivors.Newest.Spec }}
	next, notes, err := NextLedger(r.survivors.Newest, r.Restoration)
	if err != nil {
		return out, err
	}
	if out.Ledger, err = r.ring.SignLedger(next); err != nil {
		return out, err
	}
	rewrite, err := reencrypter(r.ring, r.Saved.Keys, next.Keys)
	if err != nil {
		return out, err
	}
	out.Notes = notes
	return out, cluster.Commit(etcd.Restoration{
		Snapshot: r.snapshot, Ledger: out.Ledger, Epochs: next.Version.Epoch - r.Saved.Version.Epoch, Nodes: ledger.ReusedNodeNames(next, r.Saved), Rewrite: rewrite,
	})
}

// reencrypter returns what puts saved Secrets under the present key, so that no API server needs a retired one.
// It is nil for a cluster that has never rotated a key.
func reencrypter(ring authority.Keyring, saved, next ledger.Keys) (func([]byte) ([]byte, error), error) {
	if next.Now.Step == 0 {
		return nil, nil
	}
	present, err := ring.EncryptionKey(next.Now.Keys[catalog.SecretsKey].Use)
	var older []authority.EncryptionKey
	for _, ref := range append(saved.InUse(catalog.SecretsKey), ledger.FoundingKey) {
		// The restore fails only if a Secret is under a key that is lacking.
		if key, err := ring.EncryptionKey(ref); err == nil {
			older = append(older, key)
		}
	}
	return func(stored []byte) ([]byte, error) {
		if present.Encrypts(stored) {
			return nil, nil
		}
		return present.Take(stored, older)
	}, err
}

// checkAge refuses data that the cluster's etcd would not start on.
func checkAge(snapshot string, l ledger.Ledger) error {
	pl, err := node.OpenPayload(l.Spec.Payload)
	if err != nil {
		return err
	}
	saved := pl.Manifest
	// etcd notes the version only some seconds after its first start.
	if saved.Etcd, err = etcd.SnapshotVersion(snapshot); err != nil || saved.Etcd == "" {
		return err
	}
	if err := payload.CheckUpgrade(saved, pl.Manifest); err != nil {
		return fmt.Errorf("the cluster's etcd cannot start on this snapshot, so take a later one: %w", err)
	}
	return nil
}
