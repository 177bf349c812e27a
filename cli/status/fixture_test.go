package status

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"coven/cli/model"
	"coven/cli/provider"
	"coven/cli/provider/fleet"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

var (
	update = flag.Bool("update", false, "write the golden files")
	now    = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
)

// healthy is a model of active units, each on its own machine, numbered in the
// order given. master/0 leads.
func healthy(t *testing.T, units ...ledger.Unit) model.Observation {
	t.Helper()
	s := spec.Spec{
		Payload:      "p",
		Applications: map[string]spec.Application{"master": {Role: catalog.Master}, "worker": {Role: catalog.Worker}},
		Relations:    []spec.Relation{{Endpoint: catalog.KubeControl, Provider: "master", Requirer: "worker"}},
	}.Complete()
	o := model.Observation{Reachable: units, Provider: fleet.Default}
	var enrolments []ledger.Enrolment
	for i, unit := range units {
		m := provider.Machine{ID: strconv.Itoa(i), Hostname: fmt.Sprint("host-", i), Address: netip.AddrFrom4([4]byte{192, 0, 2, byte(10 + i)}), Running: true}
		o.Machines = append(o.Machines, m)
		enrolments = append(enrolments, ledger.Enrolment{Unit: unit, Key: ledger.Key{1, byte(i)}, Machine: m.ID, Address: m.Address, Node: m.Hostname})
	}
	var err error
	if o.View.Ledger, err = ledger.New("prod", s, ledger.Key{2}, enrolments, len(units)); err != nil {
		t.Fatal(err)
	}
	o.Remedy = fleet.Open(fleet.Config{Dir: t.TempDir()}).Provider.Remedy(o.View.Ledger)
	o.View.Records = map[ledger.Unit]relation.Record{}
	for _, g := range o.View.Grants {
		r := relation.Record{
			Unit: g.Unit, Status: relation.Status{State: relation.Active, Message: "ready", Since: now},
			Applied: relation.Applied{Revision: 1, Agent: "1.0", Kubernetes: "v1.37.0"},
			CNI:     &relation.CNIBag{Subnet: g.Subnet, Address: g.Address, MTU: 1450},
		}
		if g.Role == catalog.Master {
			r.Peers = &relation.PeersBag{Address: g.Address, Etcd: relation.Voter}
			r.Control = &relation.ControlBag{APIEndpoint: g.APIServer(), CA: "PEM", DNSAddress: s.Cluster().DNSAddress(), DNSDomain: "cluster.local"}
		}
		o.View.Records[g.Unit] = r
	}
	o.View.Records["master/0"].Peers.Term = 1
	return o
}

func say(o *model.Observation, unit ledger.Unit, s relation.Status, warnings ...string) {
	r := o.View.Records[unit]
	r.Status, r.Warnings = s, warnings
	o.View.Records[unit] = r
}

func golden(t *testing.T, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", name)
	if *update {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("%s: -want +got:\n%s", path, diff)
	}
}
