package proposal

import (
	"testing"

	"coven/shared/catalog"
	"coven/shared/spec"
	"coven/test/models"
)

func TestRelation(t *testing.T) {
	l := models.Deployed(t).View.Ledger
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
		if _, err := Relation(l, ends[0], ends[1]); !models.Says(err, want) {
			t.Errorf("%q gives %v, want %q", ends, err, want)
		}
	}
}
