package unit

import (
	"slices"

	"coven/shared/catalog"
	"coven/shared/spec"
	"coven/templates/ingress"
)

// exposedPorts lists the ports that "juju expose" opens on a unit's machine.
func exposedPorts(charm catalog.Charm, s spec.Spec) []string {
	if charm.Role == catalog.Worker && s.Addons().Runs(ingress.Addon) {
		return slices.Concat(charm.Exposed, []string{"80/tcp", "443/tcp"})
	}
	return charm.Exposed
}
