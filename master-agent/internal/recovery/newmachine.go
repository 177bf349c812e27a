package recovery

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"coven/master-agent/internal/authority"
	"coven/master-agent/internal/etcd"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/backup"
	"coven/shared/backup/store"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/shared/spec"
)

const receiptFile = "restored.json"

// receipt lets a front end that was interrupted repeat its order.
type receipt struct {
	Backup string       `json:"backup"`
	Answer api.Restored `json:"answer"`
}

// OnNewMachine makes a new machine the first master of a cluster that has lost all its own.
func (rs *Restorer) OnNewMachine(ctx context.Context, order api.RestoreOrder) (out api.Restored, err error) {
	unlock, err := rs.Unit.Lock(ctx)
	if err != nil {
		return out, err
	}
	defer unlock()
	scratch, done, err := scratchFile(rs.Unit)
	if err != nil {
		return out, fmt.Errorf("%w; run %s identify first", err, rs.Unit.Role.Agent())
	}
	defer done()
	b, err := unpack(ctx, order.Backup, store.Series{Cluster: store.ClusterOf(order.ModelKey)}, scratch)
	if err != nil {
		return out, err
	}
	if order.ModelKey != (ledger.Key{}) && order.ModelKey != b.Model() {
		return out, otherModel(b)
	}
	// Until the agent is installed, no other machine can know of an earlier attempt, so the restore safely starts over.
	last, err := host.LoadOptional[receipt](rs.Unit.Path(receiptFile))
	if err == nil && !api.Installed(rs.Unit.Role) {
		last.Backup = b.SHA256
		if last.Answer, err = rs.restoreBackup(ctx, order, b, scratch); err == nil {
			last.Answer.Backup = b.Path
			err = host.Save(rs.Unit.Path(receiptFile), last)
		}
	}
	if err != nil {
		return out, err
	}
	if last.Backup != b.SHA256 {
		return out, errors.New("this machine is a master already; run its restore action instead")
	}
	in := api.Installation{Unit: order.Unit, ModelKey: b.Model(), GossipKey: b.GossipKey, Ledger: last.Answer.Ledger}
	if order.GossipKey != nil {
		in.GossipKey = order.GossipKey
	}
	return last.Answer, rs.Unit.Install(ctx, in)
}

// restoreBackup gives the machine the cluster's secrets and data.
func (rs *Restorer) restoreBackup(ctx context.Context, order api.RestoreOrder, b backup.File, snapshot string) (out api.Restored, err error) {
	if etcd.HasData() {
		return out, etcd.ErrForeignData
	}
	r := restoration{snapshot: snapshot}
	r.Self, r.NeverHealthy, r.Admit, r.Operator, r.Subnets = order.Unit, true, order.Admit, order.Operator, order.Subnets
	if order.Snapshot != "" {
		r.snapshot, err = order.Snapshot, backup.CheckSnapshot(order.Snapshot)
	}
	if err != nil {
		return out, err
	}
	if _, err = authority.Open(b.Secrets); err != nil {
		return out, fmt.Errorf("cannot use the backup's keys: %w", err)
	}
	_, saved, err := backup.SnapshotLedger(r.snapshot, b.Model())
	if err != nil {
		return out, err
	}
	if r.survivors, err = backup.Survey(ctx, b.ModelKey, []ledger.Signed{b.Ledger, saved, order.Known}, order.Machines, nil); err != nil {
		return out, err
	}
	newest := r.survivors.Newest
	if newest.Juju != (order.Operator == ledger.Key{}) {
		return out, errors.New("a model of Juju's is restored by the restore action, and any other by coven restore")
	}
	r.ring = authority.Keyring{Founding: b.Secrets, Vault: func(ref spec.SecretRef) (string, bool) {
		if value, held := b.Vault[ref]; held {
			return value, true
		}
		return rs.Unit.Vault.Get(ref)
	}}
	inBackup, err := r.ring.At(b.Saved.Keys.Now)
	if err != nil {
		return out, fmt.Errorf("cannot use the backup's keys: %w", err)
	}
	// The founding's gossip key is replaced as the agent is installed, and a later one in the ledger.
	if order.GossipKey != nil && !bytes.Equal(order.GossipKey, b.GossipKey) && newest.Keys.Now.Step > 0 {
		r.Replace = catalog.KeyKinds{catalog.GossipKey}
	}
	r.etcd = etcd.NewPool(inBackup.Etcd.Own)
	defer r.etcd.Keep(nil)
	if r.Lost, err = Decide(Request{Kind: OnNewMachine, Lost: order.Lost}, r.observe(ctx)); err != nil {
		return out, err
	}
	pl, err := node.OpenPayload(newest.Spec.Payload)
	if err == nil {
		err = b.CheckPayload(pl, newest)
	}
	if err != nil {
		return out, fmt.Errorf("cannot restore without payload %.12s, which the cluster runs: %w", newest.Spec.Payload, err)
	}
	// The cluster's keys are saved first, since the vault names each secret by a digest that is keyed from them.
	if err := host.Save(rs.Unit.Path(agent.SecretsFile), b.Secrets); err != nil {
		return out, err
	}
	if err := rs.Unit.Vault.Put(b.Vault); err != nil {
		return out, err
	}
	return rs.commit(r)
}
