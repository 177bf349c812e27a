// Package sample makes ledgers, keys and proposals for tests.
package sample

import (
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// Tester is what testing.T and rapid.T have in common.
type Tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Private derives a key from a name, so that a test needs to store none.
func Private[S ~string](name S) ed25519.PrivateKey {
	seed := sha256.Sum256([]byte(name))
	return ed25519.NewKeyFromSeed(seed[:])
}

// Public is the public half of Private.
func Public[S ~string](name S) ledger.Key { return ledger.KeyOf(Private(name)) }

// Check ends the test on an error.
func Check(t Tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// WantFault ends the test unless the error has the text.
func WantFault(t Tester, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v; want an error with %q", err, text)
	}
}

// Enrol gives a unit a key, a machine and a host name of its own.
func Enrol(u ledger.Unit) ledger.Enrolment {
	net := map[string]byte{"master": 1, "worker": 2, "e2e": 3}[u.App()]
	return ledger.Enrolment{
		Unit: u, Key: Public(u), Machine: fmt.Sprint(u.Number()), Node: strings.ReplaceAll(string(u), "/", "-"),
		Address: netip.AddrFrom4([4]byte{172, 16 + net, byte(u.Number() >> 8), byte(u.Number())}),
	}
}

// Control relates an application to the masters.
func Control(requirer string) *spec.Relation {
	return &spec.Relation{Endpoint: catalog.KubeControl, Provider: "master", Requirer: requirer}
}

// Spec has a master, a worker and an e2e application, with a range for pods.
func Spec(pods string) spec.Spec {
	return spec.Spec{
		Applications: map[string]spec.Application{
			"master": {Role: catalog.Master, Options: spec.Options{catalog.OptPodCIDR: pods}},
			"worker": {Role: catalog.Worker},
			"e2e":    {Role: catalog.E2E},
		},
		Relations: []spec.Relation{*Control("worker")},
	}.Complete()
}

// LedgerOf is the first ledger of a model with these units.
func LedgerOf(t Tester, pods string, units ...ledger.Unit) ledger.Ledger {
	t.Helper()
	var enrolments []ledger.Enrolment
	for _, u := range units {
		enrolments = append(enrolments, Enrol(u))
	}
	l, err := ledger.New("test", Spec(pods), Public("operator"), enrolments, len(units))
	Check(t, err)
	return l
}

// Ledger has two masters, two workers and an e2e unit.
func Ledger(t Tester) ledger.Ledger {
	t.Helper()
	return LedgerOf(t, "10.1.0.0/16", "master/0", "master/1", "worker/0", "worker/1", "e2e/0")
}

// Apply applies proposals that must be accepted.
func Apply(t Tester, l ledger.Ledger, proposals ...ledger.Proposal) ledger.Ledger {
	t.Helper()
	for _, p := range proposals {
		var err error
		l, err = ledger.Apply(l, p)
		Check(t, err)
	}
	return l
}

// Reserve proposes to take numbers for units, each on a new machine.
func Reserve(app string, units int) ledger.Proposal {
	return ledger.Proposal{Reserve: &ledger.Reservation{App: app, Units: units, Machines: units}}
}

// Admit proposes to admit units.
func Admit(e ...ledger.Enrolment) ledger.Proposal { return ledger.Proposal{Admit: e} }

// Depart proposes to remove units.
func Depart(force bool, units ...ledger.Unit) ledger.Proposal {
	return ledger.Proposal{Depart: &ledger.Departure{Units: units, Force: force}}
}

// Move proposes a new address for a unit.
func Move(u ledger.Unit, to netip.Addr) ledger.Proposal {
	return ledger.Proposal{Move: &ledger.Move{Unit: u, Address: to}}
}

// Load proposes an image archive whose checksum repeats one digit.
func Load(digit string, names ...string) ledger.Proposal {
	return ledger.Proposal{Load: &spec.Image{SHA256: strings.Repeat(digit, 64), Names: names}}
}

// Grow adds the application's next unit.
func Grow(t Tester, l ledger.Ledger, app string) (ledger.Ledger, ledger.Grant) {
	t.Helper()
	u := ledger.NewUnit(app, l.NextUnit[app])
	l = Apply(t, l, Reserve(app, 1), Admit(Enrol(u)))
	return l, Grant(t, l, u)
}

// Grant returns a grant that must exist.
func Grant(t Tester, l ledger.Ledger, u ledger.Unit) ledger.Grant {
	t.Helper()
	g, err := l.Find(u)
	Check(t, err)
	return g
}

// Revoke returns the ledger without a unit.
func Revoke(t Tester, l ledger.Ledger, u ledger.Unit) ledger.Ledger {
	t.Helper()
	l, err := ledger.Revoke(l, u)
	Check(t, err)
	return l
}

// Sign signs a ledger with the key of "model".
func Sign(t Tester, l ledger.Ledger) ledger.Signed {
	t.Helper()
	s, err := l.Sign(Private("model"))
	Check(t, err)
	return s
}

// Configure proposes all the options of an application.
func Configure(app string, role catalog.Role, options spec.Options) ledger.Proposal {
	return ledger.Proposal{Configure: &ledger.Configuration{App: app, Application: spec.Application{Role: role, Options: options}}}
}

// SpareAddress is one that no unit has.
var SpareAddress = netip.MustParseAddr("192.0.2.9")

// SignBody signs any bytes as a document of a kind, as a faulty writer would.
func SignBody(kind, signer string, body []byte) ledger.Signed {
	model := Public("model")
	return append(ed25519.Sign(Private(signer), slices.Concat([]byte("coven "+kind+"\x00"), model[:], body)), body...)
}
