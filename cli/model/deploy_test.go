package model

import (
	"os"
	"slices"
	"strings"
	"testing"

	"coven/cli/bundle"
	"coven/shared/catalog"
)

func TestPlan(t *testing.T) {
	want := []arrival{
		{Unit: "master/0", Role: catalog.Master, Machine: "0", Fresh: true},
		{Unit: "worker/0", Role: catalog.Worker, Machine: "1", Fresh: true},
		{Unit: "e2e/0", Role: catalog.E2E, Machine: "1"},
		{Unit: "worker/1", Role: catalog.Worker, Machine: "2", Fresh: true},
	}
	if got := plan(testBundle()); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestPinnedKubernetes(t *testing.T) {
	const pins = "../../shared/payload/build/pins/upstream.mod"
	text, err := os.ReadFile(pins)
	if err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(string(text), "k8s.io/kubernetes v"+pinnedKubernetes+".") {
		t.Errorf("pinnedKubernetes is %s; set it to the version in %s", pinnedKubernetes, pins)
	}
}

func TestDiffers(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*bundle.Bundle)
		want   string
	}{
		"the same":          {func(*bundle.Bundle) {}, ""},
		"scaled up since":   {func(b *bundle.Bundle) { b.Machines = b.Machines[:2] }, ""},
		"more units":        {func(b *bundle.Bundle) { b.Machines = append(b.Machines, b.Machines[2]) }, `worker has 2 units, not 3; run "coven -m prod add-unit worker -n 1"`},
		"other application": {func(b *bundle.Bundle) { delete(b.Spec.Applications, "e2e") }, "its applications are others"},
		"other option":      {func(b *bundle.Bundle) { b.Spec.Applications["worker"].Options[catalog.OptLabels] = "a=b" }, "worker has other options"},
		"other relations":   {func(b *bundle.Bundle) { b.Spec.Relations = nil }, "coven remove-relation"},
	} {
		b := testBundle()
		c.change(b)
		if got := differs(deployed(t).Ledger, Deployment{Bundle: b}); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
