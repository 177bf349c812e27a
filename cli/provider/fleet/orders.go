package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	"coven/cli/progress"
	"coven/cli/provider"
	"coven/cli/provider/plugin"
	"coven/cli/provider/remote"
	"coven/shared/ledger"
)

// CheckName refuses a provider that is neither built in nor a program at hand. An empty name passes.
func CheckName(name, programs string) error {
	if name == "" || name == Default || name == remote.SSH {
		return nil
	}
	_, err := plugin.Find(name, programs)
	return err
}

// Choose sets the provider of a model that has no cluster.
func (f *Fleet) Choose(s provider.Source) error {
	if s.Provider == "" && s.Hosts != nil {
		s.Provider = remote.SSH
	}
	f.cfg.Provider = cmp.Or(s.Provider, f.cfg.Provider)
	switch f.open(); {
	case f.NeedsHosts() && s.Hosts == nil:
		return errors.New("the ssh provider needs the machines; list them in a file, and pass --hosts FILE")
	case !f.NeedsHosts() && s.Hosts != nil:
		return fmt.Errorf("provider %s makes its own machines; leave out --hosts, or use --provider ssh", f.Name())
	}
	return CheckName(f.Name(), f.cfg.Artifacts.Programs)
}

// CheckSource refuses another provider than that of the model.
func (f *Fleet) CheckSource(s provider.Source) error {
	if s.Provider != "" && s.Provider != f.Name() {
		return fmt.Errorf("model %s exists, with provider %s; leave out --provider, or deploy to another model with -m NAME", f.cfg.Model, f.Name())
	}
	return nil
}

// NeedsHosts reports whether the model's provider makes no machines, so that the operator must list them.
func (f *Fleet) NeedsHosts() bool { return f.Name() == remote.SSH }

// CheckCanMake refuses a new machine of the model's own provider, if that cannot make one.
func (f *Fleet) CheckCanMake() error {
	if f.NeedsHosts() {
		return errors.New("the ssh provider makes no machines; pass --to ssh:USER@HOST, or --hosts FILE")
	}
	return CheckName(f.Name(), f.cfg.Artifacts.Programs)
}

// Constraints returns the sizes of new machines, by application.
func (f *Fleet) Constraints() (map[string]provider.Constraints, error) {
	settings, err := f.remote.Store.Settings()
	return settings.Constraints, err
}

// route gives each order to the provider that fills it.
func (f *Fleet) route(orders []provider.Order) (near, far []provider.Order) {
	for _, o := range orders {
		switch {
		case o.Host != provider.Host{} || o.Cloud != "" || !o.New && f.remote.Store.Has(o.ID):
			far = append(far, o)
		case o.New && f.Name() != Default:
			o.Cloud = f.Name()
			far = append(far, o)
		default:
			near = append(near, o)
		}
	}
	return near, far
}

// Provision fills a batch's orders. The remote ones go first, so that a refusal leaves no local machine behind.
func (f *Fleet) Provision(ctx context.Context, b provider.Batch) (map[ledger.Unit]provider.Provisioned, error) {
	b.Machines = f
	near, far := b, b
	near.Orders, far.Orders = f.route(b.Orders)
	claimed, err := f.remote.Provision(ctx, far)
	if err != nil {
		return nil, err
	}
	done, err := f.local.Provision(ctx, near)
	maps.Copy(done, claimed)
	return done, err
}

// Reset removes the machines of a deploy that was cut short, but for the remote ones that are ordered again.
func (f *Fleet) Reset(ctx context.Context, orders []provider.Order, progress progress.Reporter) error {
	_, far := f.route(orders)
	return errors.Join(f.local.Destroy(ctx), f.remote.Keep(ctx, far, progress.Note))
}
