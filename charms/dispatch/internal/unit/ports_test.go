package unit

import (
	"slices"
	"testing"

	"coven/shared/catalog"
	"coven/shared/spec"
	"coven/templates/ingress"
	"coven/test/sample"
)

func TestWorkersExposeTheIngressPortsWhileItRuns(t *testing.T) {
	on := sample.Apply(t, sample.Ledger(t), sample.Configure("master", catalog.Master, spec.Options{ingress.Option: "true"})).Spec
	for name, c := range map[string]struct {
		role catalog.Role
		spec spec.Spec
		want bool
	}{
		"a worker":    {catalog.Worker, on, true},
		"a master":    {catalog.Master, on, false},
		"it is off":   {catalog.Worker, sample.Ledger(t).Spec, false},
		"no spec yet": {catalog.Worker, spec.Spec{}, false},
	} {
		if got := exposedPorts(catalog.ForRole(c.role), c.spec); slices.Contains(got, "443/tcp") != c.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
