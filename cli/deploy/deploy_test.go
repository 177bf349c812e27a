package deploy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"coven/cli/bundle"
	"coven/cli/model"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/test/models"
)

func TestPlan(t *testing.T) {
	want := []model.Arrival{
		{Unit: "master/0", Role: catalog.Master, Machine: "0", Fresh: true},
		{Unit: "worker/0", Role: catalog.Worker, Machine: "1", Fresh: true},
		{Unit: "e2e/0", Role: catalog.E2E, Machine: "1"},
		{Unit: "worker/1", Role: catalog.Worker, Machine: "2", Fresh: true},
	}
	if got := plan(models.Bundle()); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestDiffer(t *testing.T) {
	const key = "AQBvaBFZAAAAABAA9VHgwCg3rWn8fMaX8KL01A=="
	set := func(app, option, value string) func(*bundle.Bundle) {
		return func(b *bundle.Bundle) {
			b.Spec.Applications[app].Options[option], b.Named = value, ledger.OptionNames{app: {option}}
		}
	}
	for name, c := range map[string]struct {
		change func(*bundle.Bundle)
		want   string
	}{
		"the same":           {func(*bundle.Bundle) {}, "[] []"},
		"scaled up since":    {func(b *bundle.Bundle) { b.Machines = b.Machines[:2] }, "[] []"},
		"fewer relations":    {func(b *bundle.Bundle) { b.Spec.Relations = nil }, "[] []"},
		"more units":         {func(b *bundle.Bundle) { b.Machines = append(b.Machines, b.Machines[1]) }, "[{worker [new]} {e2e [worker/2]}]"},
		"other option":       {set("worker", catalog.OptLabels, "a=b"), `change labels of worker from "" to "a=b"`},
		"a secret":           {set("master", catalog.OptCephKey, key), `change ceph-key of master from "" to secret-sha256:`},
		"an option is fixed": {set("master", catalog.OptDNSDomain, "other"), "cannot follow the bundle: option dns_domain of master: it cannot change"},
		"Ceph is added": {func(b *bundle.Bundle) {
			b.Spec.Applications["ceph"], b.Machines = spec.Application{Role: catalog.Ceph}, append(b.Machines, bundle.Machine{Units: []string{"ceph"}})
			b.Spec.Relations = append(b.Spec.Relations, spec.Relation{Endpoint: catalog.CephClient, Provider: "ceph", Requirer: "master"})
		}, "[add application ceph add relation ceph:ceph-client master:ceph-client add units to ceph: 1] [{ceph [new]}]"},
	} {
		b := models.Bundle()
		c.change(b)
		diff, err := differ(models.Deployed(t).View.Ledger, Deployment{Bundle: b}, nil)
		if got := fmt.Sprint(diff.lines, diff.units, err); !strings.Contains(got, c.want) || strings.Contains(got, key) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
