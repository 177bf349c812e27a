package master

import (
	"context"
	"errors"
	"fmt"

	"coven/master-agent/internal/etcd"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/shared/payload"
	"coven/shared/relation"
)

// checkUpgrade holds a new payload against all that any node runs or may be
// trying, so that an upgrade which failed at its first step can be taken back.
func checkUpgrade(v relation.View, id string) error {
	to, err := node.Payload(id)
	if err != nil {
		return fmt.Errorf("this master lacks payload %.12s", id)
	}
	var lacking error
	refusal := payload.CheckCluster(v, to.Manifest, func(id string) *payload.Payload {
		from, err := node.Payload(id)
		if err != nil {
			lacking = fmt.Errorf("cannot compare with payload %.12s, which a node runs and this master lacks; let the rollout finish first", id)
			return nil
		}
		return from
	})
	if refusal != nil {
		return api.Refuse(refusal)
	}
	return lacking
}

// Prepare takes a snapshot of etcd before a master's first step to another payload.
func (m *master) Prepare(ctx context.Context, from, to ledger.Setup) error {
	if from.Etcd == to.Etcd {
		return nil
	}
	if err := m.snapshot(ctx, beforeUpgrade, fmt.Sprint(to.Revision)); err != nil {
		return fmt.Errorf("cannot take the snapshot that comes before an upgrade: %w", err)
	}
	return nil
}

// Retreat keeps an etcd of the next minor version once it has answered: it may
// have moved its data on, which the older could not read.
func (m *master) Retreat(ctx context.Context, good, tried ledger.Setup) ledger.Setup {
	if good.Etcd == tried.Etcd {
		return good
	}
	was, wasErr := node.Payload(good.Etcd)
	now, nowErr := node.Payload(tried.Etcd)
	if wasErr != nil || nowErr != nil || payload.SameMinor(was.Etcd, now.Etcd) {
		return good
	}
	ctx, cancel := context.WithTimeout(ctx, etcd.LocalTimeout)
	defer cancel()
	if _, c, err := m.secrets.OwnEtcd(); err == nil {
		if s, err := c.Status(ctx); err == nil && payload.SameMinor(s.Version, now.Etcd) {
			good.Etcd = tried.Etcd
		}
	}
	return good
}

// checkSpec refuses a spec that the cluster could not follow.
func (m *master) checkSpec(old, next ledger.Ledger) error {
	if next.Spec.Payload != old.Spec.Payload {
		if err := checkUpgrade(relation.View{Ledger: old, Records: m.Store.View().Records}, next.Spec.Payload); err != nil {
			return err
		}
	}
	// The one call that this makes has a deadline of its own.
	if refusal, err := m.etcdMember().QuotaRefusal(context.Background(), old, next); err != nil {
		return fmt.Errorf("cannot compare the quota with etcd's size: %w", err)
	} else if refusal != "" {
		return api.Refuse(errors.New(refusal))
	}
	addons := ledger.AddonsOf(next.Spec)
	if addons.Equal(ledger.AddonsOf(old.Spec)) {
		return nil
	}
	m.applying.Lock()
	defer m.applying.Unlock()
	if _, err := m.renderAddons(next, addons); err != nil {
		return api.Refuse(fmt.Errorf("the options of %s do not fit payload %.12s: %w", catalog.Master, addons.Payload, err))
	}
	return nil
}
