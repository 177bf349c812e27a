package unit

import (
	"testing"

	"coven/shared/catalog"
	"coven/shared/spec"
)

func TestOnlyANewDefaultIsOfferedToBeHeld(t *testing.T) {
	var o offer
	for _, c := range []struct {
		what, value, byDefault string
		hold                   bool
	}{
		{"deploy", "a=1", "a=1", false},
		{"a refresh changes the default", "a=2", "a=2", true},
		{"a later hook", "a=2", "a=2", true},
		{"the operator sets the option", "a=3", "a=2", false},
		{"a refresh changes the default of an option that is set", "a=3", "a=4", false},
		{"the operator resets the option", "a=4", "a=4", false},
	} {
		app := spec.Application{Role: catalog.Worker, Options: spec.Options{catalog.OptLabels: c.value}}
		if o.update(app, spec.Options{catalog.OptLabels: c.byDefault}); o.Hold != c.hold {
			t.Errorf("%s: held is %t", c.what, o.Hold)
		}
	}
}

func TestTheDefaultOfANewOptionIsHeldIfOlderClustersRanWithAnother(t *testing.T) {
	// The option is missing from the older charm, so its units ran with no labels.
	o := offer{Application: &spec.Application{Role: catalog.Worker}, Defaults: spec.Options{}}
	defaults := spec.Options{catalog.OptLabels: "a=1"}
	if o.update(spec.Application{Role: catalog.Worker, Options: defaults}, defaults); !o.Hold {
		t.Error("the refresh would start a rollout")
	}
}
