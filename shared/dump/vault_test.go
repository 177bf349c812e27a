package dump

import (
	"path/filepath"
	"strings"
	"testing"

	"coven/shared/host"
)

func TestTheSecretsOfALargeSetAreRedacted(t *testing.T) {
	const first = "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {a: at-the-start}}\n---\n"
	const last = "---\n{apiVersion: v1, kind: Pod, metadata: {name: b}, spec: {env: [{name: PASSWORD, value: at-the-end}]}}"
	definition := "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: c}\n" + strings.Repeat("# a description\n", 1<<18)
	m := Machine{Root: t.TempDir()}
	if err := host.Save(filepath.Join(m.Root, host.StateRoot, "master/vault/a.json"), first+definition+last); err != nil {
		t.Fatal(err)
	}
	var fresh, cached Redactor
	m.loadVaults(&cached, m.loadVaults(&fresh, nil))
	for _, r := range []*Redactor{&fresh, &cached} {
		if got := r.Text("at-the-start, a description, at-the-end"); got != "[redacted], a description, [redacted]" || len(r.known) > 100 {
			t.Errorf("got %q, with %d forms known", got, len(r.known))
		}
	}
}
