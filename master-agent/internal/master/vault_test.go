package master

import (
	"testing"

	"coven/shared/catalog"
	"coven/shared/relation"
	"coven/shared/spec"
)

func TestWhoMayReadASecret(t *testing.T) {
	node, controller := spec.RefOf("node"), spec.RefOf("controller")
	l := relation.Ledger{Storage: &relation.Storage{Node: relation.CephUser{Key: node}, Controller: relation.CephUser{Key: controller}}}
	for _, c := range []struct {
		role catalog.Role
		life relation.Life
		ref  spec.SecretRef
		want bool
	}{
		{catalog.Master, relation.Alive, controller, true},
		{catalog.Master, relation.Evicted, controller, false},
		{catalog.Worker, relation.Alive, node, true},
		{catalog.Worker, relation.Alive, controller, false},
		{catalog.Worker, relation.Evicted, node, false},
		{catalog.E2E, relation.Alive, node, false},
	} {
		if got := mayRead(l, relation.Grant{Role: c.role, Life: c.life}, c.ref); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
