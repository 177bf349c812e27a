package deploy

import (
	"slices"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/templates/metallb"
)

// ownNetwork is what a model's machines offer to LoadBalancer Services.
type ownNetwork interface {
	OwnPool() metallb.Pool
	IsOwnPool(metallb.Pool) bool
}

// withOwnPool gives the model's own addresses to a bundle that says nothing of load balancers. A cloud
// brings its own, and so may a pod network that is not Coven's.
func withOwnPool(s spec.Spec, named ledger.OptionNames, pool metallb.Pool) spec.Spec {
	if slices.Contains(named[s.MasterApp()], metallb.OptAddresses) || s.ExternalCloud() || s.Cluster().Backend == catalog.NoBackend {
		return s
	}
	return s.WithMasterOption(metallb.OptAddresses, pool.String())
}

// keepOwnPool is withOwnPool for a model that exists. A model without its own pool gets that only if its last bundle set the option, and this one does not.
func keepOwnPool(d Deployment, l ledger.Ledger, network ownNetwork) Deployment {
	b := *d.Bundle
	switch present := l.Spec.VirtualAddresses().Pool; {
	case network.IsOwnPool(present):
		b.Spec = withOwnPool(b.Spec, b.Named, present)
	case slices.Contains(l.FromBundle[l.Spec.MasterApp()], metallb.OptAddresses):
		b.Spec = withOwnPool(b.Spec, b.Named, network.OwnPool())
	}
	d.Bundle = &b
	return d
}
