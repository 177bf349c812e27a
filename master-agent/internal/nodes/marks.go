// Package nodes looks after the units' Nodes in Kubernetes: their labels and taints,
// their pause and resume actions, and their access to the API.
package nodes

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/runtimes"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent/phase"
	"coven/shared/ledger"
	"coven/shared/relation"
)

func marks(keys *secrets.Keys, v relation.View, g ledger.Grant) kube.Marks {
	pool, labels := v.Spec.Pool(g.Unit.App()), runtimes.Labels(v, g.Unit)
	maps.Copy(labels, pool.Labels)
	pool.Labels = labels
	return kube.Marks{Pool: pool, Subnets: g.Subnets(), Unrelated: !v.Spec.Controlled(g.Unit.App()), Secret: keys.Ring.Founding.ModelSeed}
}

// MarkOwn labels and taints this master's Node, with no need of a leader.
func MarkOwn(ctx context.Context, holder *secrets.Holder, p *phase.Pass) error {
	keys, err := holder.Require()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	// The node-ready phase waits for a Node that is missing.
	if err := keys.Kube.Nodes.Mark(ctx, p.Self.Node, marks(keys, p.View, p.Self), p.Change); err != nil && !kube.IsNotFound(err) {
		return fmt.Errorf("cannot mark node %s: %w", p.Self.Node, err)
	}
	return nil
}

// MarkAll is the leader's duty of giving each Node its labels, taints and subnet.
func MarkAll(ctx context.Context, keys *secrets.Keys, v relation.View, live *kube.NodeCache, change kube.Changer) error {
	var errs []error
	for _, g := range v.Nodes() {
		if m := marks(keys, v, g); live.Lacks(g.Node, m) {
			if err := keys.Kube.Nodes.Mark(ctx, g.Node, m, change); !kube.IsNotFound(err) {
				errs = append(errs, err)
			}
		}
	}
	return errors.Join(errs...)
}
