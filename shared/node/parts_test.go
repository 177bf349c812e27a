package node

import (
	"errors"
	"slices"
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/spec"
)

func TestANodeTakesOnlyThePartsThatAreOn(t *testing.T) {
	state := func(id, metrics string) ledger.Addons {
		return ledger.Addons{Payload: id, Master: spec.Application{Role: catalog.Master, Options: spec.Options{"enable-metrics": metrics}}.Complete()}
	}
	open := func(id string) (*payload.Payload, error) {
		if id == "absent" {
			return nil, errors.New("no such payload")
		}
		return &payload.Payload{Manifest: payload.Manifest{Files: []payload.File{
			{Image: "coredns"}, {Image: "metrics:" + id, Part: "metrics-server"}, {Path: "templates/metrics.yaml", Part: "metrics-server"}, {Image: "other", Part: "other"},
		}}}, nil
	}
	for name, c := range map[string]struct {
		good, wanted ledger.Addons
		want         []string
	}{
		"off":                    {state("a", "false"), state("a", "false"), nil},
		"on":                     {state("a", "true"), state("a", "true"), []string{"metrics:a"}},
		"about to be tried":      {state("a", "false"), state("a", "true"), []string{"metrics:a"}},
		"not yet turned off":     {state("a", "true"), state("a", "false"), []string{"metrics:a"}},
		"in an upgrade":          {state("a", "true"), state("b", "true"), []string{"metrics:b", "metrics:a"}},
		"joined in that upgrade": {state("absent", "true"), state("b", "true"), []string{"metrics:b"}},
	} {
		var got []string
		for _, f := range partFiles(ledger.Ledger{Spec: c.wanted.Spec(), Rollout: ledger.Rollout{Addons: c.good}}, open) {
			got = append(got, f.Image)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
