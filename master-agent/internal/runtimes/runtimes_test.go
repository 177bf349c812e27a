package runtimes

import (
	"fmt"
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

func TestANodeIsLabelledForWhatItsPoolHasAndItCanRun(t *testing.T) {
	var v relation.View
	v.Spec.Applications = map[string]spec.Application{
		"worker": {Role: catalog.Worker, Options: spec.Options{catalog.OptExtraRuntimes: "{ready: {binary: /a}, missing: {binary: /b}}"}},
	}
	v.Records = map[ledger.Unit]relation.Record{"worker/0": {Runtimes: []string{"ready", "removed"}}}
	if got := fmt.Sprint(Labels(v, "worker/0"), Labels(v, "worker/1")); got != "map[runtime.coven/ready:true] map[]" {
		t.Errorf("got %s", got)
	}
}
