package master

import (
	"context"
	"slices"

	"coven/master-agent/internal/controlplane"
	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/upkeep"
	"coven/shared/agent/phase"
	"coven/shared/node"
)

func (m *master) etcdMember() upkeep.Member {
	return upkeep.Member{Unit: m.Unit, Pool: func() (*etcd.Pool, error) {
		keys, err := m.secrets.Require()
		if err != nil {
			return nil, err
		}
		return keys.Etcd, nil
	}}
}

func (m *master) etcdRepair() *upkeep.Repair {
	return &upkeep.Repair{
		Member:    m.etcdMember(),
		NewestLog: func() string { return node.NewestLog(controlplane.Etcd) },
		StopEtcd:  m.pods.KillEtcd,
		DropData: func(ctx context.Context, p *phase.Pass) error {
			return m.joiner.DropData(ctx, p, "etcd's damaged data")
		},
		NewestSnapshot: func() string {
			all := oldestFirst(slices.Concat(snapshotsIn(m.Path(snapshotsDir)), snapshotsIn(m.Path(snapshotsDir, scheduledDir))))
			if len(all) == 0 {
				return ""
			}
			return all[len(all)-1]
		},
	}
}

func (m *master) apiWritePhase() phase.Phase {
	return upkeep.APIWritePhase(func(ctx context.Context) error {
		keys, err := m.secrets.Require()
		if err != nil {
			return err
		}
		return keys.Kube.CheckWrite(ctx)
	})
}
