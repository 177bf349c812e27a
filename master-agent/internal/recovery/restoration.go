package recovery

import (
	"context"
	"fmt"

	"coven/master-agent/internal/authority"
	"coven/master-agent/internal/etcd"
	"coven/shared/agent/api"
	"coven/shared/backup"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/shared/payload"
	"coven/shared/spec"
)

// restoration is what every kind of restore needs: a snapshot, the keys, and the survivors' ledger.
type restoration struct {
	ledger.Restoration
	keys      *authority.Authority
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
	for i, answer := range r.etcd.Voters(ctx, members) {
		if answer.Status != (etcd.Status{}) {
			o.Members[masters[i].Unit] = answer.Status
		}
	}
	return o
}

// commit commits the restore, which is the point of no return.
func (rs *Restorer) commit(r restoration) (out api.Restored, err error) {
	if r.Saved, _, err = backup.SnapshotLedger(r.snapshot, ledger.KeyOf(r.keys.ModelKey())); err != nil {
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
	r.EtcdID, r.Holds = cluster.ID, func(ref spec.SecretRef) bool { _, held := rs.Unit.Vault.Get(ref); return held }
	next, notes, err := NextLedger(r.survivors.Newest, r.Restoration)
	if err != nil {
		return out, err
	}
	if out.Ledger, err = next.Sign(r.keys.ModelKey()); err != nil {
		return out, err
	}
	out.Notes = notes
	return out, cluster.Commit(etcd.Restoration{
		Snapshot: r.snapshot, Ledger: out.Ledger, Epochs: next.Version.Epoch - r.Saved.Version.Epoch, Nodes: ledger.ReusedNodeNames(next, r.Saved),
	})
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
