package commit

import (
	"context"
	"fmt"

	"coven/master-agent/internal/ingress"
	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/localvolumes"
	"coven/master-agent/internal/volumes"
	"coven/shared/agent/api"
	"coven/shared/ledger"
	"coven/templates"
	declaredingress "coven/templates/ingress"
	"coven/templates/localpath"
	"coven/templates/snapshots"
)

// dependents has, by the name of an add-on, the way to name the users' objects that lose by its end.
var dependents = map[string]func(context.Context, *kube.Client) ([]string, error){
	declaredingress.Addon.Name: ingress.Served,
	localpath.Addon.Name: func(ctx context.Context, c *kube.Client) ([]string, error) {
		return localvolumes.Unmanaged(ctx, c.Typed())
	},
	snapshots.Addon.Name: func(ctx context.Context, c *kube.Client) ([]string, error) {
		return volumes.Stranded(ctx, c.Snapshots)
	},
}

// addonLosses names the users' objects that depend on an add-on that ends.
func (pl *Planner) addonLosses(ctx context.Context, now, next ledger.Ledger) (losses []string) {
	for _, a := range templates.Addons {
		if list := dependents[a.Name]; list != nil && now.Spec.Addons().Runs(a) && !next.Spec.Addons().Runs(a) {
			names, err := pl.askAPI(ctx, list)
			if losses = append(losses, names...); err != nil {
				losses = append(losses, fmt.Sprintf("leave the objects that need %s, which cannot be named: %v", a.Name, err))
			}
		}
	}
	return losses
}

func (pl *Planner) askAPI(ctx context.Context, list func(context.Context, *kube.Client) ([]string, error)) ([]string, error) {
	keys, err := pl.Secrets.Founded()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	names, err := list(ctx, keys.Kube)
	return names, api.Cause(err)
}
