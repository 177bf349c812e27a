package spec

import (
	"time"

	"coven/shared/catalog"
)

// MaxUnavailable is how many of an application's units a rollout changes at once.
func (s Spec) MaxUnavailable(app string, units int) int {
	// Masters lack the option, and so get 1.
	n, _ := catalog.ParseMaxUnavailable(s.options(app)(catalog.OptMaxUnavailable), units)
	return n
}

// DrainTimeout is how long a rollout may drain one of an application's nodes.
func (s Spec) DrainTimeout(app string) time.Duration {
	d, _ := catalog.ParseDrainTimeout(s.options(app)(catalog.OptDrainTimeout))
	return d
}

// CertificateLife is that of the certificates of the cluster's components.
func (s Spec) CertificateLife() time.Duration {
	d, _ := catalog.ParseCertificateLife(s.options(s.MasterApp())(catalog.OptCertificateLife))
	return d
}

// HoldsChanges reports whether options from Juju wait for the apply action.
func (s Spec) HoldsChanges() bool { return s.options(s.MasterApp())(catalog.OptHoldChanges) == "true" }
