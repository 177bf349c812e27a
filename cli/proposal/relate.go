package proposal

import (
	"fmt"
	"strings"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// Relation finds the relation that an operator means by two of APP[:ENDPOINT].
func Relation(l ledger.Ledger, a, b string) (spec.Relation, error) {
	type end struct {
		app, endpoint string
		charm         catalog.Charm
	}
	var ends [2]end
	for i, name := range []string{a, b} {
		e := &ends[i]
		e.app, e.endpoint, _ = strings.Cut(name, ":")
		app, err := l.Application(e.app)
		if err != nil {
			return spec.Relation{}, err
		}
		e.charm = catalog.ForRole(app.Role)
		if _, ok := e.charm.Endpoint(e.endpoint); !ok && e.endpoint != "" {
			return spec.Relation{}, fmt.Errorf("%s has no endpoint %q; leave it out, or use %s or %s", e.app, e.endpoint, catalog.KubeControl, catalog.CephClient)
		}
	}
	for _, pair := range [][2]end{{ends[0], ends[1]}, {ends[1], ends[0]}} {
		provider, requirer := pair[0], pair[1]
		if names := provider.charm.Serves(requirer.charm, provider.endpoint, requirer.endpoint); names != nil {
			return spec.Relation{Endpoint: names[0], Provider: provider.app, Requirer: requirer.app}, nil
		}
	}
	return spec.Relation{}, fmt.Errorf("%s and %s cannot be related; relate %s:%s to an application of workers or e2e units, or its %s to ceph-dev", a, b, l.Spec.MasterApp(), catalog.KubeControl, catalog.CephClient)
}
