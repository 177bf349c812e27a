package bundle

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"coven/shared/spec"
)

func TestABundleIncludesLargeNamedSets(t *testing.T) {
	const manifest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}"
	large, file := manifest+strings.Repeat("\n# "+strings.Repeat("a", 1<<10), 5<<10), filepath.Join(t.TempDir(), "large.yaml")
	write(t, file, large)
	master := func(options string) string {
		return set("master: {charm: coven-master, num_units: 1, options: {" + options + "}}")
	}
	included := "extra-manifests.large: 'include-file://" + file + "'"
	if b := mustRead(t, master(included)); b.Spec.Master().Options["extra-manifests.large"] != large {
		t.Error("the set is not the file's text")
	}
	if b := mustRead(t, master("extra-manifests.a: "+string(spec.RefOf(manifest)))); len(b.Digests) != 1 {
		t.Errorf("an exported set gives the digests %v", b.Digests)
	}
	for options, want := range map[string]string{
		included + ", extra-manifests: '" + manifest + "'": "ConfigMap settings is in extra-manifests too",
		"extra-manifests.My_Set: ''":                       "the name of a set is",
		"extra-manifests.a: " + manifest:                   "the option takes YAML as text",
		"audit-policy: 'include-file://" + file + "'":      "limit of 1 MiB",
	} {
		if _, err := read(t, master(options)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %.300v, want %q", err, want)
		}
	}
}
