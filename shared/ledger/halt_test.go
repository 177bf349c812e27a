package ledger_test

import (
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/templates/ingress"
	"coven/test/sample"
)

func TestLoadingAnAddonsImageEndsAHalt(t *testing.T) {
	for _, c := range []struct {
		on, image string
		halted    bool
	}{
		{"true", ingress.Image, false},
		{"true", "docker.io/library/app:1", true},
		{"false", ingress.Image, true},
	} {
		l := sample.Apply(t, sample.Ledger(t), sample.Configure("master", catalog.Master, spec.Options{ingress.Option: c.on}))
		l.Rollout.Halt = ledger.Halt{Revision: l.Spec.Revision, Unit: "master/0", Cause: "it broke"}
		if _, halted := sample.Apply(t, l, sample.Load("1", c.image)).Halted(); halted != c.halted {
			t.Errorf("%+v: halted is %v", c, halted)
		}
	}
}
