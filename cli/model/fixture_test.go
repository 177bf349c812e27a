package model

import (
	"net/netip"
	"strings"
	"testing"

	"coven/cli/bundle"
	"coven/cli/provider"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

// testBundle has a master, and two workers of which one shares with an e2e unit.
func testBundle() *bundle.Bundle {
	return &bundle.Bundle{
		Spec: spec.Spec{
			Payload:      "p",
			Applications: map[string]spec.Application{"master": {Role: catalog.Master}, "worker": {Role: catalog.Worker}, "e2e": {Role: catalog.E2E}},
			Relations:    []spec.Relation{{Endpoint: catalog.KubeControl, Provider: "master", Requirer: "worker"}},
		}.Complete(),
		Machines: []bundle.Machine{{Units: []string{"master"}}, {Units: []string{"worker", "e2e"}}, {Units: []string{"worker"}}},
	}
}

// deployed is testBundle with every unit active, and an empty machine 3.
func deployed(t *testing.T) Observation {
	t.Helper()
	var o Observation
	o.Records = map[ledger.Unit]relation.Record{}
	var enrolments []ledger.Enrolment
	for i, a := range plan(testBundle()) {
		address := netip.MustParseAddr("192.0.2.1" + a.Machine)
		enrolments = append(enrolments, ledger.Enrolment{Unit: a.Unit, Key: ledger.Key{1, byte(i)}, Machine: a.Machine, Address: address, Node: "n" + a.Machine})
		o.Alive = append(o.Alive, a.Unit)
		o.Records[a.Unit] = relation.Record{Unit: a.Unit, Status: relation.Status{State: relation.Active}, Applied: relation.Applied{Revision: 1}}
	}
	for _, id := range []string{"0", "1", "2", "3"} {
		o.Machines = append(o.Machines, provider.Machine{ID: id, Running: true})
	}
	var err error
	if o.Ledger, err = ledger.New("prod", testBundle().Spec, ledger.Key{2}, enrolments, len(o.Machines)); err != nil {
		t.Fatal(err)
	}
	return o
}

func says(err error, text string) bool { return err != nil && strings.Contains(err.Error(), text) }
