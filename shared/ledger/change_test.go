package ledger_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/test/sample"
)

// newcomer admits worker/2 after an edit.
func newcomer(edit func(*ledger.Enrolment)) ledger.Proposal {
	e := sample.Enrol("worker/2")
	edit(&e)
	return sample.Admit(e)
}

func TestNewLedger(t *testing.T) {
	l := sample.LedgerOf(t, "10.1.0.0/16", "worker/10", "master/0", "worker/2", "e2e/0")
	var got []string
	for _, g := range l.Grants {
		got = append(got, fmt.Sprintf("%s %s %q %s", g.Unit, g.Role, g.Node, g.Subnet))
	}
	want := []string{
		`e2e/0 e2e "" invalid Prefix`, `master/0 master "master-0" 10.1.1.0/24`,
		`worker/2 worker "worker-2" 10.1.2.0/24`, `worker/10 worker "worker-10" 10.1.0.0/24`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got grants %q", got)
	}
	if l.Founder != sample.Public("master/0") || l.Founded() || l.NextUnit["worker"] != 11 || l.Version != (ledger.Version{Epoch: 1, Revision: 1}) {
		t.Errorf("got %+v", l)
	}
	_, err := ledger.New("test", l.Spec, sample.Public("operator"), []ledger.Enrolment{sample.Enrol("worker/0")}, 1)
	sample.WantFault(t, err, "needs a master")
	_, err = ledger.New("test", sample.Spec("x"), sample.Public("operator"), []ledger.Enrolment{sample.Enrol("master/0")}, 1)
	sample.WantFault(t, err, "not an IPv4 range")
}

func TestAClusterIsFoundedOnce(t *testing.T) {
	first := ledger.Identity{ID: "a", EtcdID: 1<<64 - 1}
	l, err := ledger.Found(sample.Ledger(t), first)
	sample.Check(t, err)
	l, err = ledger.Open(sample.Public("model"), sample.Sign(t, l))
	sample.Check(t, err)
	l, err = ledger.Found(l, ledger.Identity{ID: "b", EtcdID: 2})
	sample.WantFault(t, err, "already founded")
	if l.Cluster != first || l.Version.Revision != 2 {
		t.Errorf("got %+v at %v", l.Cluster, l.Version)
	}
}

func TestRefusedProposalsChangeNothing(t *testing.T) {
	l := sample.Revoke(t, sample.Apply(t, sample.Ledger(t), sample.Reserve("worker", 1), sample.Reserve("e2e", 1)), "worker/1")
	before := sample.Sign(t, l)
	secondE2E := sample.Enrol("e2e/1")
	secondE2E.Address = sample.Enrol("e2e/0").Address
	for name, c := range map[string]struct {
		proposal ledger.Proposal
		fault    string
	}{
		"reserve for no application": {sample.Reserve("wroker", 1), "worker"},
		"reserve none":               {sample.Reserve("worker", 0), "cannot add 0 units"},
		"reserve backwards":          {sample.Reserve("worker", -1), "cannot add -1 units"},
		"reserve spare machines":     {ledger.Proposal{Reserve: &ledger.Reservation{App: "worker", Units: 1, Machines: 2}}, "cannot add"},
		"reserve too many units":     {sample.Reserve("e2e", spec.MaxUnits), "at most 5000"},
		"reserve too many nodes":     {sample.Reserve("worker", 254), "has room for 256"},
		"admit unreserved":           {sample.Admit(sample.Enrol("worker/3")), "not reserved"},
		"admit for no application":   {sample.Admit(sample.Enrol("db/0")), `no application "db"`},
		"admit a removed name":       {sample.Admit(sample.Enrol("worker/1")), "never reused"},
		"admit a taken name":         {newcomer(func(e *ledger.Enrolment) { e.Unit = "worker/0" }), "never reused"},
		"admit an alias of a name":   {newcomer(func(e *ledger.Enrolment) { e.Unit = "worker/00" }), "not a unit name"},
		"admit a copy":               {newcomer(func(e *ledger.Enrolment) { e.Key = sample.Public("worker/0") }), "key of worker/0"},
		"admit without a key":        {newcomer(func(e *ledger.Enrolment) { e.Key = ledger.Key{} }), "no key of its own"},
		"admit the operator":         {newcomer(func(e *ledger.Enrolment) { e.Key = sample.Public("operator") }), "no key of its own"},
		"admit a bad host name":      {newcomer(func(e *ledger.Enrolment) { e.Node = "a_b" }), "cannot name a node"},
		"admit a taken host name":    {newcomer(func(e *ledger.Enrolment) { e.Node = "Worker-0" }), "node name worker-0 already"},
		"admit without an address":   {newcomer(func(e *ledger.Enrolment) { e.Address = netip.Addr{} }), "IPv4 address"},
		"admit on a node's machine":  {newcomer(func(e *ledger.Enrolment) { e.Address = sample.Enrol("master/0").Address }), "master/0 is at"},
		"admit a second e2e":         {sample.Admit(secondE2E), "e2e/0 is at"},
		"admit one good, one bad":    {sample.Admit(sample.Enrol("worker/2"), sample.Enrol("worker/3")), "not reserved"},
		"depart of no unit":          {sample.Depart(false, "worker/0", "worker/7"), "has no unit worker/7"},
		"depart of all masters":      {sample.Depart(false, "master/0", "master/1"), "last master"},
		"evict all masters":          {sample.Depart(true, "master/0", "master/1"), "last master"},
		"move a master":              {sample.Move("master/0", sample.SpareAddress), "its name in etcd"},
		"move a removed unit":        {sample.Move("worker/1", sample.SpareAddress), "was removed"},
		"move onto a node":           {sample.Move("worker/0", sample.Enrol("master/1").Address), "master/1 is at"},
		"move to IPv6":               {sample.Move("worker/0", netip.MustParseAddr("2001:db8::1")), "IPv4 address"},
		"relate to nothing":          {ledger.Proposal{Relate: sample.Control("absent")}, "does not join"},
		"load a bad digest":          {sample.Load("z", "a"), "SHA-256"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := ledger.Apply(l, c.proposal)
			sample.WantFault(t, err, c.fault)
			if !bytes.Equal(sample.Sign(t, got), before) || !bytes.Equal(sample.Sign(t, l), before) {
				t.Error("the ledger changed")
			}
		})
	}
}

func TestProposalsTakeOneRevisionAndAreSafeToRepeat(t *testing.T) {
	l := sample.Apply(t, sample.Ledger(t), sample.Reserve("worker", 1), sample.Reserve("e2e", 1), sample.Load("a", "x", "y"))
	before := sample.Sign(t, l)
	beside := sample.Enrol("e2e/1")
	beside.Address = sample.Enrol("worker/0").Address
	worker := func(l ledger.Ledger) ledger.Grant { g, _ := l.Grant("worker/0"); return g }
	for name, c := range map[string]struct {
		proposal ledger.Proposal
		newSpec  bool
		done     func(ledger.Ledger) bool
	}{
		"admit": {newcomer(func(e *ledger.Enrolment) { e.Node = "Mixed" }), false, func(l ledger.Ledger) bool {
			g, _ := l.Holder(sample.Public("worker/2"))
			return g.Node == "mixed" && g.Role == catalog.Worker && g.Since == l.Version && g.Subnet.String() == "10.1.4.0/24"
		}},
		"admit e2e beside a node": {sample.Admit(beside), false, func(l ledger.Ledger) bool {
			g, ok := l.Grant("e2e/1")
			return ok && g.Node == "" && !g.Subnet.IsValid()
		}},
		"depart": {sample.Depart(false, "worker/0"), false, func(l ledger.Ledger) bool { return worker(l).Removal == ledger.Leaving }},
		"evict":  {sample.Depart(true, "worker/0"), false, func(l ledger.Ledger) bool { return worker(l).Removal == ledger.Evicted }},
		"move": {sample.Move("worker/0", sample.SpareAddress), false, func(n ledger.Ledger) bool {
			return worker(n).Address == sample.SpareAddress && worker(n).Subnet == worker(l).Subnet
		}},
		"relate":   {ledger.Proposal{Relate: sample.Control("e2e")}, true, func(l ledger.Ledger) bool { return l.Spec.Controlled("e2e") }},
		"unrelate": {ledger.Proposal{Unrelate: sample.Control("worker")}, true, func(l ledger.Ledger) bool { return !l.Spec.Controlled("worker") }},
		"load over one name": {sample.Load("b", "x"), true, func(l ledger.Ledger) bool {
			return reflect.DeepEqual(l.Spec.Images, []spec.Image{*sample.Load("a", "y").Load, *sample.Load("b", "x").Load})
		}},
		"load over all names": {sample.Load("b", "y", "x"), true, func(l ledger.Ledger) bool {
			return reflect.DeepEqual(l.Spec.Images, []spec.Image{*sample.Load("b", "y", "x").Load})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			got := sample.Apply(t, l, c.proposal)
			if !c.done(got) || got.Version.Revision != l.Version.Revision+1 || (got.Spec.Revision > l.Spec.Revision) != c.newSpec {
				t.Errorf("got %+v", got)
			}
			if !bytes.Equal(sample.Sign(t, l), before) {
				t.Error("the old ledger changed")
			}
			// A repeat meets the ledger as it comes back from storage.
			signed := sample.Sign(t, got)
			stored, err := ledger.Open(sample.Public("model"), signed)
			sample.Check(t, err)
			if again := sample.Apply(t, stored, c.proposal); !bytes.Equal(sample.Sign(t, again), signed) {
				t.Errorf("a repeat gives %+v", again)
			}
		})
	}
}

func TestReserveTakesNewNumbersEachTime(t *testing.T) {
	l := sample.Apply(t, sample.Ledger(t), sample.Reserve("worker", 2), ledger.Proposal{Reserve: &ledger.Reservation{App: "worker", Units: 3, Machines: 1}})
	if l.NextUnit["worker"] != 7 || l.NextUnit["master"] != 2 || l.NextMachine != 8 {
		t.Errorf("got %v and machine %d", l.NextUnit, l.NextMachine)
	}
}

func TestDeparture(t *testing.T) {
	l := sample.Apply(t, sample.Ledger(t), sample.Depart(false, "master/0"), sample.Depart(true, "master/0"), sample.Depart(false, "master/0"))
	if life := sample.Grant(t, l, "master/0").Removal; life != ledger.Evicted {
		t.Errorf("an evicted unit became %q", life)
	}
	_, err := ledger.Apply(l, sample.Depart(false, "master/1"))
	sample.WantFault(t, err, "last master")

	key := sample.Grant(t, l, "master/0").Key
	l = sample.Revoke(t, l, "master/0")
	if _, ok := l.Grant("master/0"); ok || !slices.Equal(l.Revoked, []ledger.Revocation{{Unit: "master/0", Key: key, Machine: "0", Node: "master-0"}}) {
		t.Errorf("got %+v", l)
	}
	if again := sample.Apply(t, sample.Revoke(t, l, "master/0"), sample.Depart(false, "master/0")); again.Version != l.Version {
		t.Error("removing a removed unit changed the ledger")
	}
}

func TestASubnetRestsBeforeItIsGivenAgain(t *testing.T) {
	l := sample.Revoke(t, sample.LedgerOf(t, "10.1.4.0/22", "master/0", "worker/0"), "worker/0")
	l = sample.Apply(t, l, sample.Reserve("master", 1))
	for _, want := range []string{"10.1.6.0/24", "10.1.7.0/24", "10.1.5.0/24"} {
		var g ledger.Grant
		if l, g = sample.Grow(t, l, "worker"); g.Subnet.String() != want {
			t.Errorf("%s got %s; want %s", g.Unit, g.Subnet, want)
		}
	}
	_, err := ledger.Apply(l, sample.Admit(sample.Enrol("master/1")))
	sample.WantFault(t, err, "room for 4 nodes, and is full")
}

func TestNumbersAndSubnetsAreNeverShared(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := sample.LedgerOf(t, "10.1.8.0/21", "master/0")
		first := map[ledger.Unit]ledger.Grant{"master/0": l.Grants[0]}
		pick := func() ledger.Unit { return rapid.SampledFrom(l.Grants).Draw(t, "grant").Unit }
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				app := rapid.SampledFrom([]string{"master", "worker", "e2e"}).Draw(t, "app")
				if app != "e2e" && len(l.Nodes()) == 8 {
					_, err := ledger.Apply(l, sample.Reserve(app, 1))
					sample.WantFault(t, err, "has room for 8")
					return
				}
				var g ledger.Grant
				l, g = sample.Grow(t, l, app)
				if _, seen := first[g.Unit]; seen {
					t.Fatalf("%s was given twice", g.Unit)
				}
				first[g.Unit] = g
			},
			"remove": func(t *rapid.T) {
				u := pick()
				if n, err := ledger.Apply(l, sample.Depart(false, u)); err == nil {
					l = sample.Revoke(t, n, u)
					_, err = ledger.Apply(l, sample.Admit(sample.Enrol(u)))
					sample.WantFault(t, err, "never reused")
				}
			},
			"": func(t *rapid.T) {
				pods, holders := l.Spec.Cluster().PodRanges.First(), map[netip.Prefix]ledger.Unit{}
				for _, g := range l.Nodes() {
					if holders[g.Subnet] != "" || !pods.Contains(g.Subnet.Addr()) || g != first[g.Unit] {
						t.Fatalf("%s has %s; others have %v", g.Unit, g.Subnet, holders)
					}
					holders[g.Subnet] = g.Unit
				}
				if len(l.Masters()) == 0 {
					t.Fatal("no master is left")
				}
			},
		})
	})
}

func TestANodeCannotTakeANameOfTheAPIServer(t *testing.T) {
	l := sample.Apply(t, sample.Ledger(t), sample.Reserve("worker", 1))
	l.Spec.Applications["master"].Options["extra-sans"] = "api.example.com *.k8s.example.com"
	for _, name := range []string{"Kubernetes", "localhost", "kubernetes.default.svc", "api.example.com", "a.k8s.example.com"} {
		e := sample.Enrol(ledger.NewUnit("worker", l.NextUnit["worker"]-1))
		e.Node = name
		_, err := ledger.Apply(l, sample.Admit(e))
		sample.WantFault(t, err, "a name of the API server")
	}
}

func TestARemovedKeyIsNotAdmittedAgain(t *testing.T) {
	l := sample.Apply(t, sample.Revoke(t, sample.Ledger(t), "worker/0"), sample.Reserve("worker", 1))
	e := sample.Enrol(ledger.NewUnit("worker", l.NextUnit["worker"]-1))
	e.Key = sample.Public("worker/0")
	_, err := ledger.Apply(l, sample.Admit(e))
	sample.WantFault(t, err, "the key of a removed unit")
}
