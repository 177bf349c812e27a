package spec

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"coven/shared/catalog"
)

func control(requirer string) Relation {
	return Relation{Endpoint: catalog.KubeControl, Provider: "master", Requirer: requirer}
}

func sample() Spec {
	return Spec{
		Applications: map[string]Application{
			"master": {Role: catalog.Master, Options: Options{catalog.OptTaints: "", catalog.OptAPIEndpoint: "k8s.example"}},
			"worker": {Role: catalog.Worker, Options: Options{catalog.OptLabels: "tier=web", catalog.OptTaints: "gpu:NoSchedule"}},
			"idle":   {Role: catalog.Worker},
			"e2e":    {Role: catalog.E2E},
		},
		Relations: []Relation{control("worker"), control("e2e"), control("worker")},
	}
}

func TestComplete(t *testing.T) {
	original := sample()
	s := original.Complete()
	for name, app := range s.Applications {
		for _, o := range catalog.ForRole(app.Role).Options {
			want, set := original.Applications[name].Options[o.Name]
			if !set {
				want = o.Default
				if o.Before != nil {
					want = *o.Before
				}
			}
			if got, ok := app.Options[o.Name]; !ok || got != want {
				t.Errorf("%s %s is %q, want %q", name, o.Name, got, want)
			}
		}
	}
	if diff := cmp.Diff([]Relation{control("e2e"), control("worker")}, s.Relations); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(s, s.Complete()); diff != "" {
		t.Errorf("completing twice: %s", diff)
	}
	s.Applications["master"].Options[catalog.OptTaints] = "changed"
	s.Relations[0].Requirer = "changed"
	if diff := cmp.Diff(sample(), original); diff != "" {
		t.Errorf("the copy shares memory with the original: %s", diff)
	}
}

func TestStoredSpecCompletesToItself(t *testing.T) {
	want := sample().Complete()
	raw, err := json.Marshal(want)
	if err != nil {
		t.Fatal(err)
	}
	var got Spec
	if err := json.Unmarshal(raw, &got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got.Complete()); diff != "" {
		t.Error(diff)
	}
}

// The sample is not completed, like a spec stored before an option existed.
func TestSettings(t *testing.T) {
	s := sample()
	c := s.Cluster()
	for name, pair := range map[string][2]string{
		"ranges":      {fmt.Sprint(c.PodRanges.First(), c.ServiceRanges.First()), "10.1.0.0/16 10.152.183.0/24"},
		"DNS":         {c.DNSDomain + " " + c.DNSAddress().String(), "cluster.local 10.152.183.10"},
		"backend":     {string(c.Backend), "vxlan"},
		"endpoint":    {c.APIEndpoint.String(), "k8s.example:6443"},
		"nodes":       {fmt.Sprint(c.MaxNodes()), "256"},
		"worker pool": {fmt.Sprint(s.Pool("worker").Labels, s.Pool("worker").Taints), "map[tier:web] [{gpu  NoSchedule}]"},
		"untainted":   {fmt.Sprint(s.Pool("master").Taints), "[]"},
		"master":      {s.MasterApp(), "master"},
	} {
		if pair[0] != pair[1] {
			t.Errorf("%s: got %q, want %q", name, pair[0], pair[1])
		}
	}
}

func TestControlled(t *testing.T) {
	for app, want := range map[string]bool{"master": true, "worker": true, "e2e": true, "idle": false, "absent": false} {
		if got := sample().Controlled(app); got != want {
			t.Errorf("%s: got %v", app, got)
		}
	}
}
