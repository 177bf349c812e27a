package addons

import (
	"context"
	"fmt"

	"coven/master-agent/internal/kube"
)

// Restart replaces the pods of every add-on in a rolling update, unless it last did so on the same occasion.
func (s *Set) Restart(ctx context.Context, occasion string) error {
	keys, err := s.Secrets.Keys()
	if err != nil {
		return err
	}
	l := s.Unit.Replica.Ledger()
	objects, err := s.Render(l, l.Rollout.Addons)
	if err != nil {
		return err
	}
	for _, o := range objects {
		if kind := o.GetKind(); kind == "Deployment" || kind == "DaemonSet" {
			if err := keys.Kube.Workloads.ReplaceForAuthority(ctx, o, occasion); err != nil {
				return fmt.Errorf("cannot replace the pods of %s: %w", kube.Describe(o), err)
			}
		}
	}
	return nil
}
