package membership

import (
	"context"

	"coven/master-agent/internal/etcd"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/node/kubeadm"
	"coven/shared/relation"
)

const codeDataLost health.Code = "etcd-data-lost"

// PrepareData founds the cluster if this master is to, and puts restored data in place if there is any.
func (j *Joiner) PrepareData(ctx context.Context, p *phase.Pass) error {
	keys, err := j.Keys()
	if err != nil {
		return err
	}
	if p.View.MayFound(p.Self) {
		if err := j.found(ctx, p, keys); err != nil || p.DryRun {
			return err
		}
	}
	return j.followRestore(ctx, p, ledger.KeyOf(keys.Model))
}

// CheckJoinable fails if the master has no data, and no other master could give it any.
// A master that has data needs no answer from the others, which may be waiting for it.
func (j *Joiner) CheckJoinable(ctx context.Context, p *phase.Pass) error {
	keys, err := j.Keys()
	if err != nil || j.Folder.Data().Present {
		return err
	}
	publishMembership(p, relation.NoMember)
	if len(p.View.Masters()) == 1 {
		return health.Blocked(codeDataLost, "etcd's data in %s is gone and no other master holds it", kubeadm.EtcdDataDir).
			WithFix("run the %s action with a backup, or with one of the snapshots in %s", catalog.ActRestore, j.Snapshots)
	}
	if j.others(ctx, p, keys.Etcd) == nil {
		return errNoOtherQuorum
	}
	return nil
}

func (j *Joiner) found(ctx context.Context, p *phase.Pass, keys Keys) error {
	if !j.Folder.Data().Present {
		err := p.Change("found the cluster", func() error {
			return keys.Etcd.Found(ctx, etcd.MemberOf(p.Self), func(id uint64) (ledger.Signed, error) {
				l, err := ledger.Found(p.View.Ledger, ledger.Identity{ID: ledger.NewClusterID(keys.CA), EtcdID: id})
				if err != nil {
					return nil, err
				}
				return l.Sign(keys.Model)
			})
		})
		if err != nil || p.DryRun {
			return err
		}
	}
	signed, err := j.Folder.FoundingLedger()
	if err != nil || j.Store.Accept(signed) != nil {
		return etcd.ErrForeignData
	}
	p.View = j.Store.View()
	return j.Pods.Install(ctx, p)
}

// followRestore puts restored data in place, on the master that ran the restore.
func (j *Joiner) followRestore(ctx context.Context, p *phase.Pass, model ledger.Key) error {
	signed, err := j.Folder.RestoredLedger()
	if err != nil {
		return err
	}
	if signed == nil {
		return j.DropOutdated(ctx, p)
	}
	// A ledger that does not open is zero, and so counts as overtaken.
	switch restored, _ := ledger.Open(model, signed); {
	case restored.Founded() && restored.Cluster == p.View.Cluster:
		if err := j.DropData(ctx, p, dataBeforeRestore); err != nil {
			return err
		}
		if err := p.Change("give etcd the restored data", j.Folder.AdoptRestored); err != nil {
			return err
		}
		return j.Pods.Install(ctx, p)
	case restored.Version.Compare(p.View.Version) > 0:
		if err := p.Change("publish the restored ledger", func() error { return j.Store.AcceptRestored(signed) }); err != nil {
			return err
		}
		return phase.Busy("restoring")
	}
	if err := p.Change("delete restored data that another restore has overtaken", j.Folder.DiscardRestored); err != nil {
		return err
	}
	return j.DropOutdated(ctx, p)
}

const dataBeforeRestore = "the data from before the restore"

// DropOutdated gives up the data from before a restore. The master then joins as a new one does.
// This comes first in a pass, so that no other fault can keep a second control plane running.
func (j *Joiner) DropOutdated(ctx context.Context, p *phase.Pass) error {
	if !j.Folder.Data().Outdated(p.View.Cluster, p.Record.Peers != nil) {
		return nil
	}
	return j.DropData(ctx, p, dataBeforeRestore)
}

// DropData stops the control plane and sets etcd's data aside. what names the data in the log.
func (j *Joiner) DropData(ctx context.Context, p *phase.Pass, what string) error {
	publishMembership(p, relation.NoMember)
	if err := j.Pods.Stop(ctx, p); err != nil || !j.Folder.Data().Present {
		return err
	}
	return p.Change("move "+what+" to "+etcd.DroppedDir, j.Folder.SetAside)
}
