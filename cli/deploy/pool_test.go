package deploy

import (
	"slices"
	"testing"

	"coven/cli/bundle"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/templates/metallb"
)

type networkWith metallb.Pool

func (n networkWith) OwnPool() metallb.Pool            { return metallb.Pool(n) }
func (n networkWith) IsOwnPool(pool metallb.Pool) bool { return slices.Equal(pool, metallb.Pool(n)) }

func TestWhichPoolARedeployLeaves(t *testing.T) {
	const own, other = "10.176.1.200-10.176.1.239", "192.0.2.1-192.0.2.9"
	pool, _ := metallb.ParsePool(own)
	with := func(value string) spec.Spec {
		return spec.Spec{Applications: map[string]spec.Application{"master": {Role: catalog.Master}}}.WithDefaults().WithMasterOption(metallb.OptAddresses, value)
	}
	named := ledger.OptionNames{"master": {metallb.OptAddresses}}
	for name, c := range map[string]struct {
		present, want string
		last, this    ledger.OptionNames
		kept          int
	}{
		"the model's own":          {present: own, want: own},
		"an older model has none":  {},
		"the operator's":           {present: other, want: other, kept: 1},
		"a bundle turns it off":    {present: own, this: named},
		"a bundle stops naming it": {present: other, last: named, want: own},
	} {
		l := ledger.Ledger{Spec: with(c.present), FromBundle: c.last}
		d := keepOwnPool(Deployment{Bundle: &bundle.Bundle{Spec: with(""), Named: c.this}}, l, networkWith(pool))
		if merged, kept := mergeOptions(l, d.Bundle); merged.Master().Options[metallb.OptAddresses] != c.want || len(kept) != c.kept {
			t.Errorf("%s: got %q, and kept %v", name, merged.Master().Options[metallb.OptAddresses], kept)
		}
	}
}
