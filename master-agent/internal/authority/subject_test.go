package authority

import (
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

var address = netip.MustParseAddr("192.0.2.1")

func TestFor(t *testing.T) {
	l := ledger.Ledger{Spec: spec.Spec{
		Applications: map[string]spec.Application{
			"master": {Role: catalog.Master}, "worker": {Role: catalog.Worker}, "e2e": {Role: catalog.E2E}, "unrelated": {Role: catalog.Worker},
		},
		Relations: []spec.Relation{
			{Endpoint: catalog.KubeControl, Provider: "master", Requirer: "worker"},
			{Endpoint: catalog.KubeControl, Provider: "master", Requirer: "e2e"},
		},
	}}
	kubelet := func(unit string) Subject {
		return Subject{User: "system:node:n", Groups: []string{"system:nodes", "coven:unit:" + unit}}
	}
	for _, c := range []struct {
		unit    ledger.Unit
		life    ledger.Removal
		purpose api.Purpose
		want    Subject
		refusal string
	}{
		{unit: "worker/0", purpose: api.KubeletClient, want: kubelet("worker/0")},
		{unit: "master/0", purpose: api.KubeletClient, want: kubelet("master/0")},
		{unit: "worker/0", purpose: api.KubeletServing, want: Subject{User: "system:node:n", Groups: []string{"system:nodes"}, Host: "n", Address: address}},
		{unit: "e2e/0", purpose: api.Admin, want: Subject{User: "coven:unit:e2e/0"}},
		// A drain needs the kubelet.
		{unit: "worker/0", life: ledger.Leaving, purpose: api.KubeletClient, want: kubelet("worker/0")},
		{unit: "worker/0", life: ledger.Evicted, purpose: api.KubeletClient, refusal: "is being removed"},
		{unit: "unrelated/0", purpose: api.KubeletClient, refusal: "no kube-control relation"},
		{unit: "worker/0", purpose: api.Admin, refusal: "not entitled"},
		{unit: "master/0", purpose: api.Admin, refusal: "not entitled"},
		{unit: "e2e/0", purpose: api.KubeletClient, refusal: "not entitled"},
		{unit: "e2e/0", purpose: api.KubeletServing, refusal: "not entitled"},
		{unit: "worker/0", purpose: "etcd", refusal: "not entitled"},
	} {
		g := ledger.Grant{Enrolment: ledger.Enrolment{Unit: c.unit, Node: "n", Address: address}, Role: l.Spec.Applications[c.unit.App()].Role, Removal: c.life}
		got, err := For(l, g, c.purpose)
		if !reflect.DeepEqual(got, c.want) || (err != nil) != (c.refusal != "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s %s asks for %s, and gets %+v, %v", c.life, c.unit, c.purpose, got, err)
		}
	}
}
