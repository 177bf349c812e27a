package secrets

import (
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

func TestWhoMayReadASecret(t *testing.T) {
	node, controller := spec.RefOf("node"), spec.RefOf("controller")
	l := ledger.Ledger{Storage: &ledger.Storage{Node: ledger.CephUser{Key: node}, Controller: ledger.CephUser{Key: controller}}}
	mirrors, files := spec.RefOf("mirrors"), spec.RefOf("files")
	l.Spec.Applications = map[string]spec.Application{
		"master": {Role: catalog.Master, Options: spec.Options{catalog.OptRegistries: string(mirrors), catalog.OptExtraFiles: string(files)}},
		"worker": {Role: catalog.Worker}, "e2e": {Role: catalog.E2E},
	}
	for _, c := range []struct {
		role catalog.Role
		life ledger.Removal
		ref  spec.SecretRef
		want bool
	}{
		{catalog.Master, "", controller, true},
		{catalog.Master, ledger.Evicted, controller, false},
		{catalog.Worker, "", node, true},
		{catalog.Worker, "", controller, false},
		{catalog.Worker, ledger.Evicted, node, false},
		{catalog.E2E, "", node, false},
		{catalog.Worker, "", mirrors, true},
		{catalog.Worker, ledger.Evicted, mirrors, false},
		{catalog.Worker, "", files, false},
		{catalog.E2E, "", mirrors, false},
	} {
		g := ledger.Grant{Role: c.role, Removal: c.life}
		g.Unit = ledger.Unit(c.role + "/0")
		if got := MayRead(l, g, c.ref); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
