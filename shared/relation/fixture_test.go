package relation

import (
	"crypto/ed25519"
	"crypto/sha256"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// TestMain makes the property tests repeatable. -rapid.seed picks other cases.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "50", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			fmt.Fprintln(os.Stderr, "cannot set a default:", err)
			os.Exit(2)
		}
	}
	os.Exit(m.Run())
}

// tester is what testing.T and rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

func private[S ~string](name S) ed25519.PrivateKey {
	seed := sha256.Sum256([]byte(name))
	return ed25519.NewKeyFromSeed(seed[:])
}

func public[S ~string](name S) Key { return KeyOf(private(name)) }

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func wantFault(t tester, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v; want an error with %q", err, text)
	}
}

// enrol gives a unit a key, a machine and a host name of its own.
func enrol(u Unit) Enrolment {
	net := map[string]byte{"master": 1, "worker": 2, "e2e": 3}[u.App()]
	return Enrolment{
		Unit: u, Key: public(u), Machine: fmt.Sprint(u.Number()), Node: strings.ReplaceAll(string(u), "/", "-"),
		Address: netip.AddrFrom4([4]byte{172, 16 + net, byte(u.Number() >> 8), byte(u.Number())}),
	}
}

func control(requirer string) *spec.Relation {
	return &spec.Relation{Endpoint: catalog.KubeControl, Provider: "master", Requirer: requirer}
}

func sampleSpec(pods string) spec.Spec {
	return spec.Spec{
		Applications: map[string]spec.Application{
			"master": {Role: catalog.Master, Options: spec.Options{catalog.OptPodCIDR: pods}},
			"worker": {Role: catalog.Worker},
			"e2e":    {Role: catalog.E2E},
		},
		Relations: []spec.Relation{*control("worker")},
	}.Complete()
}

func ledgerOf(t tester, pods string, units ...Unit) Ledger {
	t.Helper()
	var enrolments []Enrolment
	for _, u := range units {
		enrolments = append(enrolments, enrol(u))
	}
	l, err := NewLedger("test", sampleSpec(pods), public("operator"), enrolments, len(units))
	check(t, err)
	return l
}

func sample(t tester) Ledger {
	t.Helper()
	return ledgerOf(t, "10.1.0.0/16", "master/0", "master/1", "worker/0", "worker/1", "e2e/0")
}

func apply(t tester, l Ledger, proposals ...Proposal) Ledger {
	t.Helper()
	for _, p := range proposals {
		var err error
		l, err = l.Apply(p)
		check(t, err)
	}
	return l
}

func reserve(app string, units int) Proposal {
	return Proposal{Reserve: &Reservation{App: app, Units: units, Machines: units}}
}

func admit(e ...Enrolment) Proposal { return Proposal{Admit: e} }

func depart(force bool, units ...Unit) Proposal {
	return Proposal{Depart: &Departure{Units: units, Force: force}}
}

func move(u Unit, to netip.Addr) Proposal { return Proposal{Move: &Move{Unit: u, Address: to}} }

func load(digit string, names ...string) Proposal {
	return Proposal{Load: &spec.Image{SHA256: strings.Repeat(digit, 64), Names: names}}
}

// grow adds the application's next unit.
func grow(t tester, l Ledger, app string) (Ledger, Grant) {
	t.Helper()
	u := NewUnit(app, l.NextUnit[app])
	l = apply(t, l, reserve(app, 1), admit(enrol(u)))
	return l, grant(t, l, u)
}

func grant(t tester, l Ledger, u Unit) Grant {
	t.Helper()
	g, err := l.Find(u)
	check(t, err)
	return g
}

func revoke(t tester, l Ledger, u Unit) Ledger {
	t.Helper()
	l, err := l.Revoke(u)
	check(t, err)
	return l
}

func signLedger(t tester, l Ledger) Signed {
	t.Helper()
	s, err := l.Sign(private("model"))
	check(t, err)
	return s
}

func recordOf(g Grant, counter uint64) Record {
	return Record{Unit: g.Unit, Key: g.Key, Granted: g.Since, Counter: counter, Status: Status{State: Active}}
}

// signRecord signs as the record's rightful writer.
func signRecord(t tester, r Record) Signed {
	t.Helper()
	return signAs(t, r, r.Unit)
}

func signAs(t tester, r Record, signer Unit) Signed {
	t.Helper()
	s, err := r.Sign(public("model"), private(signer))
	check(t, err)
	return s
}

func storeOf(t tester, l Ledger) *Store {
	t.Helper()
	s, err := NewStore(public("model"), signLedger(t, l))
	check(t, err)
	return s
}

func held(s *Store) Batch { return s.Since(Digest{}) }
