package ledger_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/netip"
	"slices"
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/test/fuzzing"
	"coven/test/sample"
)

// FuzzProposal joins the body to the parts that the bits of mix pick, since one
// proposal may carry any of them together.
func FuzzProposal(f *testing.F) {
	master := func(option, value string) spec.Application {
		return spec.Application{Role: catalog.Master, Options: spec.Options{option: value}}
	}
	var parts [][]byte
	for i, p := range []ledger.Proposal{
		sample.Admit(sample.Enrol("worker/2")), sample.Reserve("worker", 2), sample.Depart(true, "worker/0", "master/1"), sample.Move("worker/0", sample.SpareAddress), sample.Load("a", "app:v1"),
		{Configure: &ledger.Configuration{App: "master", Application: master(catalog.OptPodCIDR, "10.1.0.0/16")}},
		{Configure: &ledger.Configuration{App: "master", Application: master(catalog.OptHoldChanges, "true")}},
		{Configure: &ledger.Configuration{App: "pool", Application: spec.Application{Role: catalog.Worker, Options: spec.Options{catalog.OptLabels: "a=b"}}}},
		{Edit: &ledger.Edit{Applications: map[string]spec.Application{"master": master(catalog.OptAPIArgs, "v=2")}, Relations: []spec.Relation{*sample.Control("e2e")}}},
		{Relate: sample.Control("e2e")}, {Unrelate: sample.Control("worker")}, {Upgrade: "next"}, {Hold: true}, {Release: true, Resume: true}, {Clear: "worker/1"}, {Base: 1},
	} {
		parts = append(parts, fuzzing.JSON(f, p))
		f.Add(parts[i], uint16(0), i%2 == 0)
	}
	// A node is admitted before the spec is checked.
	f.Add(fuzzing.JSON(f, ledger.Proposal{Configure: &ledger.Configuration{App: "master", Application: master(catalog.OptPodCIDR, "x")}}), uint16(1), false)
	// Under Juju, the edit holds what the same proposal has configured.
	const withEdit = 1 << 8
	f.Add(fuzzing.JSON(f, ledger.Proposal{Configure: &ledger.Configuration{App: "master", Application: master("unknown", "x")}}), uint16(withEdit), true)
	f.Add(fuzzing.JSON(f, ledger.Proposal{Configure: &ledger.Configuration{App: "master", Application: master(catalog.OptHTTPProxy, "a:b@proxy")}}), uint16(withEdit), true)
	base := sample.Revoke(f, sample.Apply(f, sample.Ledger(f), sample.Reserve("worker", 1)), "worker/1")
	f.Fuzz(func(t *testing.T, body []byte, mix uint16, juju bool) {
		var p ledger.Proposal
		for i, part := range parts {
			if mix>>i&1 == 1 {
				sample.Check(t, json.Unmarshal(part, &p))
			}
		}
		if json.Unmarshal(body, &p) != nil {
			return
		}
		l := base
		l.Juju = juju
		before := fuzzing.JSON(t, l)
		next, err := ledger.Apply(l, p)
		after := fuzzing.JSON(t, next)
		if !bytes.Equal(fuzzing.JSON(t, l), before) {
			t.Fatal("it changes the ledger that it is applied to")
		}
		if changed := !bytes.Equal(after, before); changed && (err != nil || next.Version.Revision != l.Version.Revision+1) {
			t.Fatalf("with the error %v, it makes version %v", err, next.Version)
		} else if !changed {
			return
		}
		sample.Check(t, errors.Join(next.Spec.Validate(), next.Spec.CheckChange(l.Spec), next.Spec.CheckSealed(), spec.Spec{Applications: next.Held}.CheckSealed()))
		checkGrants(t, next)
		read, err := ledger.Open(sample.Public("model"), sample.SignBody("ledger", "model", after))
		if err != nil || read.Understood() != nil || !bytes.Equal(fuzzing.JSON(t, read), after) {
			t.Errorf("the ledger does not come back: %v, %v", err, read.Understood())
		}
	})
}

func checkGrants(t *testing.T, l ledger.Ledger) {
	t.Helper()
	if !slices.ContainsFunc(l.Masters(), func(g ledger.Grant) bool { return g.Alive() }) {
		t.Error("no master stays")
	}
	subnets := map[netip.Prefix]bool{}
	for _, g := range l.Grants {
		sample.Check(t, ledger.CheckPlace(l, g))
		if holder, _ := l.Holder(g.Key); holder != g || sample.Grant(t, l, g.Unit) != g || l.IsRevoked(g.Unit) || l.Spec.Applications[g.Unit.App()].Role != g.Role {
			t.Errorf("%+v clashes with the ledger", g)
		}
		if g.Role.IsNode() && (subnets[g.Subnet] || !l.Spec.Cluster().PodRanges.First().Contains(g.Subnet.Addr())) {
			t.Errorf("%s has the subnet %s", g.Unit, g.Subnet)
		}
		subnets[g.Subnet] = true
	}
}
