package master

import (
	"context"
	"sync"
	"time"

	"coven/master-agent/internal/addons"
	"coven/master-agent/internal/ceph"
	"coven/master-agent/internal/controlplane"
	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/leader"
	"coven/master-agent/internal/localvolumes"
	"coven/master-agent/internal/nodes"
	"coven/master-agent/internal/removal"
	"coven/master-agent/internal/rollout"
	"coven/master-agent/internal/rotation"
	"coven/master-agent/internal/secrets"
	"coven/master-agent/internal/volumes"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

// duties lists all that the leader does during one term. The rounds run in this order.
func (m *master) duties(keys *secrets.Keys, wake func()) []leader.Duty {
	u, log := m.unit, m.unit.Log.With("phase", "leader")
	change, live, members := kube.Logged(log), keys.Kube.Nodes.Watch(wake), m.members(keys, log)
	attached := func(ctx context.Context, node string) ([]string, error) {
		return volumes.Attached(ctx, keys.Kube.Typed(), node)
	}

	fences := ceph.Fences{Ledger: m.writer, Blocklist: ceph.Driver{}, OutOfService: live.OutOfService, Attached: attached, Change: change, Lock: new(sync.Mutex)}
	remover := &removal.Remover{
		Ledger: m.writer, Nodes: keys.Kube.Nodes, HasNode: live.Has, Attached: attached,
		LeaveEtcd: members.Remove, RecordFence: fences.Record, ShutOut: m.access.ShutOut, Change: change, Now: time.Now,
		CheckLocalVolumes: func(ctx context.Context, l ledger.Ledger, g ledger.Grant) error {
			return localvolumes.CheckRemoval(ctx, keys.Kube.Typed(), l, g)
		},
	}
	turns := rollout.Turns{
		Ledger: m.writer, Nodes: keys.Kube.Nodes, Cordoned: live.Cordoned, Change: change, Now: time.Now,
		Probe: func(ctx context.Context) ([]rollout.MasterHealth, error) {
			return rollout.ProbeMasters(ctx, keys, members.Self.Address)
		},
	}
	trials := addons.Trials{Self: u.Name, Ledger: m.writer, Cluster: addons.Applier{Set: m.addons, Keys: keys, Change: change}, Change: change}
	rotator := rotation.Rotator{
		Ledger: m.writer, Change: change, Now: time.Now,
		Keys: secrets.Maker{Keyring: keys.Ring, Store: u.Vault, Spec: func() spec.Spec { return u.Replica.Ledger().Spec }},
		Cluster: &rotation.Data{Kube: keys.Kube.Typed(), Ring: keys.Ring, Restart: m.addons.Restart, Secrets: func(ctx context.Context, after string) ([]etcd.StoredSecret, error) {
			return keys.Etcd.Secrets(ctx, members.Self.Address, after)
		}},
	}

	return []leader.Duty{
		{Name: "watch the objects that Coven keeps", Serve: keys.Keeper.Run},
		{Name: "keep the access rules", Serve: func(ctx context.Context) {
			if controlplane.AwaitAPIServer(ctx) == nil {
				m.access.Follow(ctx, keys)
			}
		}},
		{Name: "watch the Nodes", Serve: func(ctx context.Context) {
			// An informer that starts before the API server backs off for seconds.
			if controlplane.AwaitAPIServer(ctx) == nil {
				live.Run(ctx)
			}
		}},
		{Name: "serve volumes and lift fences", Serve: func(ctx context.Context) { ceph.ServeVolumes(ctx, keys.Kube, u.Replica.Store, fences, u.Log) }},
		{Name: "keep etcd's ledger the newest", Serve: func(ctx context.Context) { m.writer.KeepNewest(ctx, keys.SecretKey()) }},
		{Name: "send the scheduled backups", Serve: m.offsite.Serve},
		{Name: "mark the Nodes", Round: func(ctx context.Context, _ *leader.Round) error {
			return nodes.MarkAll(ctx, keys, u.Replica.View(), live, change)
		}},
		{Name: "delete the Nodes of removed units", Round: func(ctx context.Context, _ *leader.Round) error { return remover.Sweep(ctx) }},
		{Name: "drop a stalled learner", Round: func(ctx context.Context, r *leader.Round) error { return members.DropStalledLearner(ctx, r.Lost) }},
		{Name: "remove departing units", Round: func(ctx context.Context, r *leader.Round) error { r.Departures = remover.Advance(ctx); return nil }},
		{Name: "drain for turns, and end them", Round: func(ctx context.Context, r *leader.Round) error { r.Rollout.Turns = turns.Tend(ctx); return nil }},
		{Name: "try the add-ons", Round: func(ctx context.Context, r *leader.Round) error {
			r.Rollout.Addons = relation.Brief(trials.Advance(ctx, r.Lost))
			return nil
		}},
		{Name: "rotate keys", Round: func(ctx context.Context, r *leader.Round) (err error) {
			r.Rollout.Keys, err = rotator.Advance(ctx, r.Lost)
			return err
		}},
		{Name: "give turns", Round: func(ctx context.Context, r *leader.Round) error {
			r.Rollout.Obstacle, r.Retry = turns.Give(ctx, r.Lost)
			return nil
		}},
	}
}
