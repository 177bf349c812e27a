package master

import (
	"context"
	"errors"
	"slices"

	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/upkeep"
	"coven/shared/agent/phase"
	"coven/shared/node"
)

func (m *master) etcdMember() upkeep.Member {
	return upkeep.Member{Unit: m.Unit, Pool: func() (*etcd.Pool, error) {
		held, err := m.need()
		if err != nil {
			return nil, err
		}
		return held.etcd, nil
	}}
}

func (m *master) etcdRepair() *upkeep.Repair {
	return &upkeep.Repair{
		Member:    m.etcdMember(),
		NewestLog: func() string { return node.NewestLog(etcdPod) },
		StopEtcd: func(ctx context.Context, p *phase.Pass) error {
			if err := p.Remove(manifestPath(etcdPod)); err != nil {
				return err
			}
			return errors.Join(m.CRI().KillContainer(ctx, etcdPod), m.CRI().KillContainer(ctx, apiServerPod))
		},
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
		held, err := m.need()
		if err != nil {
			return err
		}
		return held.kube.CheckWrite(ctx)
	})
}
