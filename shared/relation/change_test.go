package relation

import (
	"bytes"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"coven/shared/catalog"
	"coven/shared/spec"
)

var spare = netip.MustParseAddr("192.0.2.9")

// newcomer admits worker/2 after an edit.
func newcomer(edit func(*Enrolment)) Proposal {
	e := enrol("worker/2")
	edit(&e)
	return admit(e)
}

func TestNewLedger(t *testing.T) {
	l := ledgerOf(t, "10.1.0.0/16", "worker/10", "master/0", "worker/2", "e2e/0")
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
	if l.Founder != public("master/0") || l.Founded() || l.NextUnit["worker"] != 11 || l.Version != (Version{1, 1}) {
		t.Errorf("got %+v", l)
	}
	_, err := NewLedger("test", l.Spec, public("operator"), []Enrolment{enrol("worker/0")}, 1)
	wantFault(t, err, "needs a master")
	_, err = NewLedger("test", sampleSpec("x"), public("operator"), []Enrolment{enrol("master/0")}, 1)
	wantFault(t, err, "not an IPv4 range")
}

func TestAClusterIsFoundedOnce(t *testing.T) {
	first := Identity{CAHash: "a", EtcdID: 1<<64 - 1}
	l, err := sample(t).Found(first)
	check(t, err)
	l, err = OpenLedger(public("model"), signLedger(t, l))
	check(t, err)
	l, err = l.Found(Identity{CAHash: "b", EtcdID: 2})
	wantFault(t, err, "already founded")
	if l.Cluster != first || l.Version.Revision != 2 {
		t.Errorf("got %+v at %v", l.Cluster, l.Version)
	}
}

func TestRefusedProposalsChangeNothing(t *testing.T) {
	l := revoke(t, apply(t, sample(t), reserve("worker", 1), reserve("e2e", 1)), "worker/1")
	before := signLedger(t, l)
	secondE2E := enrol("e2e/1")
	secondE2E.Address = enrol("e2e/0").Address
	for name, c := range map[string]struct {
		proposal Proposal
		fault    string
	}{
		"reserve for no application": {reserve("wroker", 1), "worker"},
		"reserve none":               {reserve("worker", 0), "cannot add 0 units"},
		"reserve backwards":          {reserve("worker", -1), "cannot add -1 units"},
		"reserve spare machines":     {Proposal{Reserve: &Reservation{App: "worker", Units: 1, Machines: 2}}, "cannot add"},
		"reserve too many units":     {reserve("e2e", spec.MaxUnits), "at most 5000"},
		"reserve too many nodes":     {reserve("worker", 254), "has room for 256"},
		"admit unreserved":           {admit(enrol("worker/3")), "not reserved"},
		"admit for no application":   {admit(enrol("db/0")), `no application "db"`},
		"admit a removed name":       {admit(enrol("worker/1")), "never reused"},
		"admit a taken name":         {newcomer(func(e *Enrolment) { e.Unit = "worker/0" }), "never reused"},
		"admit an alias of a name":   {newcomer(func(e *Enrolment) { e.Unit = "worker/00" }), "not a unit name"},
		"admit a copy":               {newcomer(func(e *Enrolment) { e.Key = public("worker/0") }), "key of worker/0"},
		"admit without a key":        {newcomer(func(e *Enrolment) { e.Key = Key{} }), "no key of its own"},
		"admit the operator":         {newcomer(func(e *Enrolment) { e.Key = public("operator") }), "no key of its own"},
		"admit a bad host name":      {newcomer(func(e *Enrolment) { e.Node = "a_b" }), "cannot name a node"},
		"admit a taken host name":    {newcomer(func(e *Enrolment) { e.Node = "Worker-0" }), "node name worker-0 already"},
		"admit without an address":   {newcomer(func(e *Enrolment) { e.Address = netip.Addr{} }), "IPv4 address"},
		"admit on a node's machine":  {newcomer(func(e *Enrolment) { e.Address = enrol("master/0").Address }), "master/0 is at"},
		"admit a second e2e":         {admit(secondE2E), "e2e/0 is at"},
		"admit one good, one bad":    {admit(enrol("worker/2"), enrol("worker/3")), "not reserved"},
		"depart of no unit":          {depart(false, "worker/0", "worker/7"), "has no unit worker/7"},
		"depart of all masters":      {depart(false, "master/0", "master/1"), "last master"},
		"evict all masters":          {depart(true, "master/0", "master/1"), "last master"},
		"move a master":              {move("master/0", spare), "its name in etcd"},
		"move a removed unit":        {move("worker/1", spare), "was removed"},
		"move onto a node":           {move("worker/0", enrol("master/1").Address), "master/1 is at"},
		"move to IPv6":               {move("worker/0", netip.MustParseAddr("2001:db8::1")), "IPv4 address"},
		"relate to nothing":          {Proposal{Relate: control("absent")}, "does not join"},
		"load a bad digest":          {load("z", "a"), "SHA-256"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := l.Apply(c.proposal)
			wantFault(t, err, c.fault)
			if !bytes.Equal(signLedger(t, got), before) || !bytes.Equal(signLedger(t, l), before) {
				t.Error("the ledger changed")
			}
		})
	}
}

func TestProposalsTakeOneRevisionAndAreSafeToRepeat(t *testing.T) {
	l := apply(t, sample(t), reserve("worker", 1), reserve("e2e", 1), load("a", "x", "y"))
	before := signLedger(t, l)
	beside := enrol("e2e/1")
	beside.Address = enrol("worker/0").Address
	worker := func(l Ledger) Grant { g, _ := l.Grant("worker/0"); return g }
	for name, c := range map[string]struct {
		proposal Proposal
		newSpec  bool
		done     func(Ledger) bool
	}{
		"admit": {newcomer(func(e *Enrolment) { e.Node = "Mixed" }), false, func(l Ledger) bool {
			g, _ := l.Holder(public("worker/2"))
			return g.Node == "mixed" && g.Role == catalog.Worker && g.Since == l.Version && g.Subnet.String() == "10.1.4.0/24"
		}},
		"admit e2e beside a node": {admit(beside), false, func(l Ledger) bool {
			g, ok := l.Grant("e2e/1")
			return ok && g.Node == "" && !g.Subnet.IsValid()
		}},
		"depart": {depart(false, "worker/0"), false, func(l Ledger) bool { return worker(l).Life == Leaving }},
		"evict":  {depart(true, "worker/0"), false, func(l Ledger) bool { return worker(l).Life == Evicted }},
		"move": {move("worker/0", spare), false, func(n Ledger) bool {
			return worker(n).Address == spare && worker(n).Subnet == worker(l).Subnet
		}},
		"relate":   {Proposal{Relate: control("e2e")}, true, func(l Ledger) bool { return l.Spec.Controlled("e2e") }},
		"unrelate": {Proposal{Unrelate: control("worker")}, true, func(l Ledger) bool { return !l.Spec.Controlled("worker") }},
		"load over one name": {load("b", "x"), true, func(l Ledger) bool {
			return reflect.DeepEqual(l.Spec.Images, []spec.Image{*load("a", "y").Load, *load("b", "x").Load})
		}},
		"load over all names": {load("b", "y", "x"), true, func(l Ledger) bool {
			return reflect.DeepEqual(l.Spec.Images, []spec.Image{*load("b", "y", "x").Load})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			got := apply(t, l, c.proposal)
			if !c.done(got) || got.Version.Revision != l.Version.Revision+1 || (got.Spec.Revision > l.Spec.Revision) != c.newSpec {
				t.Errorf("got %+v", got)
			}
			if !bytes.Equal(signLedger(t, l), before) {
				t.Error("the old ledger changed")
			}
			// A repeat meets the ledger as it comes back from storage.
			signed := signLedger(t, got)
			stored, err := OpenLedger(public("model"), signed)
			check(t, err)
			if again := apply(t, stored, c.proposal); !bytes.Equal(signLedger(t, again), signed) {
				t.Errorf("a repeat gives %+v", again)
			}
		})
	}
}

func TestReserveTakesNewNumbersEachTime(t *testing.T) {
	l := apply(t, sample(t), reserve("worker", 2), Proposal{Reserve: &Reservation{App: "worker", Units: 3, Machines: 1}})
	if l.NextUnit["worker"] != 7 || l.NextUnit["master"] != 2 || l.NextMachine != 8 {
		t.Errorf("got %v and machine %d", l.NextUnit, l.NextMachine)
	}
}

func TestDeparture(t *testing.T) {
	l := apply(t, sample(t), depart(false, "master/0"), depart(true, "master/0"), depart(false, "master/0"))
	if life := grant(t, l, "master/0").Life; life != Evicted {
		t.Errorf("an evicted unit became %q", life)
	}
	_, err := l.Apply(depart(false, "master/1"))
	wantFault(t, err, "last master")

	key := grant(t, l, "master/0").Key
	l = revoke(t, l, "master/0")
	if _, ok := l.Grant("master/0"); ok || !slices.Equal(l.Revoked, []Revocation{{Unit: "master/0", Key: key, Machine: "0", Node: "master-0"}}) {
		t.Errorf("got %+v", l)
	}
	if again := apply(t, revoke(t, l, "master/0"), depart(false, "master/0")); again.Version != l.Version {
		t.Error("removing a removed unit changed the ledger")
	}
}

func TestASubnetRestsBeforeItIsGivenAgain(t *testing.T) {
	l := revoke(t, ledgerOf(t, "10.1.4.0/22", "master/0", "worker/0"), "worker/0")
	l = apply(t, l, reserve("master", 1))
	for _, want := range []string{"10.1.6.0/24", "10.1.7.0/24", "10.1.5.0/24"} {
		var g Grant
		if l, g = grow(t, l, "worker"); g.Subnet.String() != want {
			t.Errorf("%s got %s; want %s", g.Unit, g.Subnet, want)
		}
	}
	_, err := l.Apply(admit(enrol("master/1")))
	wantFault(t, err, "room for 4 nodes, and is full")
}

func TestNumbersAndSubnetsAreNeverShared(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := ledgerOf(t, "10.1.8.0/21", "master/0")
		first := map[Unit]Grant{"master/0": l.Grants[0]}
		pick := func() Unit { return rapid.SampledFrom(l.Grants).Draw(t, "grant").Unit }
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				app := rapid.SampledFrom([]string{"master", "worker", "e2e"}).Draw(t, "app")
				if app != "e2e" && len(l.Nodes()) == 8 {
					_, err := l.Apply(reserve(app, 1))
					wantFault(t, err, "has room for 8")
					return
				}
				var g Grant
				l, g = grow(t, l, app)
				if _, seen := first[g.Unit]; seen {
					t.Fatalf("%s was given twice", g.Unit)
				}
				first[g.Unit] = g
			},
			"remove": func(t *rapid.T) {
				u := pick()
				if n, err := l.Apply(depart(false, u)); err == nil {
					l = revoke(t, n, u)
					_, err = l.Apply(admit(enrol(u)))
					wantFault(t, err, "never reused")
				}
			},
			"": func(t *rapid.T) {
				pods, holders := l.Spec.Cluster().PodRange, map[netip.Prefix]Unit{}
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
	l := apply(t, sample(t), reserve("worker", 1))
	l.Spec.Applications["master"].Options["extra-sans"] = "api.example.com *.k8s.example.com"
	for _, name := range []string{"Kubernetes", "localhost", "kubernetes.default.svc", "api.example.com", "a.k8s.example.com"} {
		e := enrol(NewUnit("worker", l.NextUnit["worker"]-1))
		e.Node = name
		_, err := l.Apply(admit(e))
		wantFault(t, err, "a name of the API server")
	}
}

func TestARemovedKeyIsNotAdmittedAgain(t *testing.T) {
	l := apply(t, revoke(t, sample(t), "worker/0"), reserve("worker", 1))
	e := enrol(NewUnit("worker", l.NextUnit["worker"]-1))
	e.Key = public("worker/0")
	_, err := l.Apply(admit(e))
	wantFault(t, err, "the key of a removed unit")
}
