package spec_test

import (
	"fmt"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/spec"
)

func withOptions(options spec.Options) spec.Spec {
	return spec.Spec{Applications: map[string]spec.Application{"master": {Role: catalog.Master, Options: options}}}.Complete()
}

const settingsMap = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}"

func TestANamedSetIsASecretOptionWhileItIsSet(t *testing.T) {
	with, secrets := withOptions(spec.Options{"extra-manifests.a": settingsMap}).Seal()
	if ref := with.Manifests()["extra-manifests.a"]; secrets[ref] != settingsMap || len(with.Refs()) != 1 || with.Validate() != nil {
		t.Fatalf("the sets are %v: %v", with.Manifests(), with.Validate())
	}
	without := withOptions(spec.Options{"extra-manifests.a": ""})
	if _, kept := without.Master().Options["extra-manifests.a"]; kept {
		t.Error("an empty set stays in the spec")
	}
	for _, changes := range [][]spec.Change{with.Diff(without), without.Diff(with)} {
		if len(changes) != 1 || changes[0].Option != "extra-manifests.a" {
			t.Errorf("the changes are %v", changes)
		}
	}
	if !with.Master().WithManifestsOf(without.Master()).Equal(without.Master()) || !without.Master().WithManifestsOf(with.Master()).Equal(with.Master()) {
		t.Error("WithManifestsOf does not replace the sets")
	}
}

func TestFaultsOfSets(t *testing.T) {
	many := spec.Options{}
	for i := range catalog.MaxSets + 1 {
		many[fmt.Sprint(catalog.SetPrefix, i)] = "# nothing yet"
	}
	for want, options := range map[string]spec.Options{
		"extra-manifests.a of master: ConfigMap settings is in extra-manifests too": {"extra-manifests": settingsMap, "extra-manifests.a": settingsMap},
		"extra-manifests.a of master: line 1":                                       {"extra-manifests.a": "a.yaml"},
		"has no such option":                                                        {"extra-manifests.A_b": settingsMap},
		"limit of 32 MiB for a set":                                                 {"extra-manifests.a": strings.Repeat("#", catalog.MaxSetBytes+1)},
		"at most 100 sets":                                                          many,
	} {
		if err := withOptions(options).Validate(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
