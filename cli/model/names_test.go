package model

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

func TestCheckName(t *testing.T) {
	for name, valid := range map[string]bool{
		"default": true, "0-a": true, strings.Repeat("a", 63): true, strings.Repeat("a", 64): false,
		"": false, "..": false, "a/b": false, "-a": false, "Prod": false, "a\n": false,
	} {
		if err := CheckName(name); (err == nil) != valid {
			t.Errorf("%q gives %v", name, err)
		}
	}
}

func TestNamesListsOnlyModelFolders(t *testing.T) {
	h := Home{Dir: t.TempDir()}
	for _, name := range []string{"b", "a", ".hidden"} {
		if err := os.MkdirAll(filepath.Join(h.Dir, "models", name), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.WriteFile(filepath.Join(h.Dir, "models", "file"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if got, err := h.Names(); err != nil || !slices.Equal(got, []string{"a", "b"}) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestResolve(t *testing.T) {
	o := deployed(t)
	for name, want := range map[string]string{
		"master/leader": "master has no leader now", "wroker/leader": `did you mean "worker"`,
		"worker": "not a unit name", "worker/01": "not a unit name", "worker/7": "has no unit worker/7",
	} {
		if _, err := o.Resolve(name); !says(err, want) {
			t.Errorf("%s gives %v, want %q", name, err, want)
		}
	}
	o.Records["master/0"] = relation.Record{Unit: "master/0", Peers: &relation.PeersBag{Term: 1}}
	for name, want := range map[string]ledger.Unit{"worker/1": "worker/1", "worker/leader": "worker/0", "master/leader": "master/0"} {
		if g, err := o.Resolve(name); err != nil || g.Unit != want {
			t.Errorf("%s gives %s, %v; want %s", name, g.Unit, err, want)
		}
	}
}

func TestRelation(t *testing.T) {
	l := deployed(t).Ledger
	want := spec.Relation{Endpoint: catalog.KubeControl, Provider: "master", Requirer: "e2e"}
	for _, ends := range [][2]string{{"master", "e2e"}, {"e2e", "master"}, {"e2e:kube-control", "master"}, {"master:kube-control", "e2e:kube-control"}} {
		if got, err := Relation(l, ends[0], ends[1]); err != nil || got != want {
			t.Errorf("%q gives %v, %v", ends, got, err)
		}
	}
	for ends, want := range map[[2]string]string{
		{"worker", "e2e"}:            "cannot be related",
		{"master", "master"}:         "cannot be related",
		{"master:cni", "worker:cni"}: "cannot be related",
		{"master:db", "worker"}:      `master has no endpoint "db"`,
		{"master", "wroker"}:         `did you mean "worker"`,
	} {
		if _, err := Relation(l, ends[0], ends[1]); !says(err, want) {
			t.Errorf("%q gives %v, want %q", ends, err, want)
		}
	}
}
