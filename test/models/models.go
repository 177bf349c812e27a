// Package models has a small model in memory, for the unit tests of the coven command.
package models

import (
	"net/netip"
	"strings"
	"testing"

	"coven/cli/bundle"
	"coven/cli/model"
	"coven/cli/provider"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

// Bundle has a master, and two workers of which one shares with an e2e unit.
func Bundle() *bundle.Bundle {
	return &bundle.Bundle{
		Spec: spec.Spec{
			Payload:      "p",
			Applications: map[string]spec.Application{"master": {Role: catalog.Master}, "worker": {Role: catalog.Worker}, "e2e": {Role: catalog.E2E}},
			Relations:    []spec.Relation{{Endpoint: catalog.KubeControl, Provider: "master", Requirer: "worker"}},
		}.Complete(),
		Machines: []bundle.Machine{{Units: []string{"master"}}, {Units: []string{"worker", "e2e"}}, {Units: []string{"worker"}}},
	}
}

// Deployed is Bundle with every unit active, and an empty machine 3.
func Deployed(t *testing.T) model.Observation {
	t.Helper()
	var o model.Observation
	o.View.Records = map[ledger.Unit]relation.Record{}
	var enrolments []ledger.Enrolment
	for i, a := range []model.Arrival{{Unit: "master/0", Machine: "0"}, {Unit: "worker/0", Machine: "1"}, {Unit: "e2e/0", Machine: "1"}, {Unit: "worker/1", Machine: "2"}} {
		address := netip.MustParseAddr("192.0.2.1" + a.Machine)
		enrolments = append(enrolments, ledger.Enrolment{Unit: a.Unit, Key: ledger.Key{1, byte(i)}, Machine: a.Machine, Address: address, Node: "n" + a.Machine})
		o.Reachable = append(o.Reachable, a.Unit)
		o.View.Records[a.Unit] = relation.Record{Unit: a.Unit, Status: relation.Status{State: relation.Active}, Applied: relation.Applied{Revision: 1}}
	}
	for _, id := range []string{"0", "1", "2", "3"} {
		o.Machines = append(o.Machines, provider.Machine{ID: id, Running: true})
	}
	var err error
	if o.View.Ledger, err = ledger.New("prod", Bundle().Spec, ledger.Key{2}, enrolments, len(o.Machines)); err != nil {
		t.Fatal(err)
	}
	return o
}

// Says reports whether an error holds a text.
func Says(err error, text string) bool { return err != nil && strings.Contains(err.Error(), text) }

// Hosts reads NAME or NAME=APP.
func Hosts(words string) (hosts []provider.Host) {
	for word := range strings.FieldsSeq(words) {
		name, app, _ := strings.Cut(word, "=")
		hosts = append(hosts, provider.Host{Target: provider.Target{Host: name}, App: app})
	}
	return hosts
}

// Applied is the ledger after a proposal that must be accepted.
func Applied(t *testing.T, l ledger.Ledger, p ledger.Proposal) ledger.Ledger {
	t.Helper()
	next, err := ledger.Apply(l, p)
	if err != nil {
		t.Fatal(err)
	}
	return next
}

// Quiet is a progress.Reporter that shows nothing.
type Quiet struct{}

// Set does nothing.
func (Quiet) Set(string, string) {}

// Note does nothing.
func (Quiet) Note(string) {}

// Live is false.
func (Quiet) Live() bool { return false }
