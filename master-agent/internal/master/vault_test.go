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
	mirrors, files := spec.RefOf("mirrors"), spec.RefOf("files")
	l.Spec.Applications = map[string]spec.Application{
		"master": {Role: catalog.Master, Options: spec.Options{catalog.OptRegistries: string(mirrors), catalog.OptExtraFiles: string(files)}},
		"worker": {Role: catalog.Worker}, "e2e": {Role: catalog.E2E},
	}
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
		{catalog.Worker, relation.Alive, mirrors, true},
		{catalog.Worker, relation.Evicted, mirrors, false},
		{catalog.Worker, relation.Alive, files, false},
		{catalog.E2E, relation.Alive, mirrors, false},
	} {
		g := relation.Grant{Role: c.role, Life: c.life}
		g.Unit = relation.Unit(c.role + "/0")
		if got := mayRead(l, g, c.ref); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
