package relation

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/test/fuzzing"
	"coven/test/sample"
)

// signBody signs any bytes, as a faulty writer would.
func signBody(k ledger.Kind, signer string, body []byte) ledger.Signed {
	model := sample.Public("model")
	return append(ed25519.Sign(sample.Private(signer), slices.Concat([]byte("coven "+k.Name+"\x00"), model[:], body)), body...)
}

// fullRecord has every bag, and asks for a turn.
func fullRecord(l ledger.Ledger, g ledger.Grant) Record {
	r, running := recordOf(g, 7), ledger.SetupOf(l.Spec)
	next := running
	next.Renewal++
	r.Status.Since, r.Warnings = time.Date(2026, 1, 2, 3, 4, 5, 0, time.FixedZone("", 23*3600)), []string{"low on disk"}
	r.Peers = &PeersBag{Address: g.Address, Etcd: Voter, Term: 2, Departures: []Progress{{"worker/1", "draining"}}}
	r.Control = &ControlBag{APIEndpoint: g.APIServer(), DNSAddress: sample.SpareAddress}
	r.CNI = &CNIBag{Subnet: g.Subnet, Address: g.Address, MTU: 1450}
	r.Ceph = &CephBag{Address: sample.SpareAddress, Dropped: ledger.Version{Epoch: 1, Revision: 1}}
	r.Rollout = &RolloutBag{Running: running, Healthy: true, Assessed: 1, Wants: &ledger.Step{From: running, To: next, Drain: "kubelet"}}
	return r
}

// consult asks a view all that agents and front ends ask of one.
func consult(t *testing.T, v View) {
	t.Helper()
	lost := func(u ledger.Unit) bool { return u == "master/1" }
	if unit, _, _ := v.NextTurn(lost); unit != "" && v.Records[unit].Rollout.Wants == nil {
		t.Errorf("%s gets a turn that it did not ask for", unit)
	}
	if leader, ok := v.Leader(); ok && sample.Grant(t, v.Ledger, leader.Unit).Role != catalog.Master {
		t.Errorf("%s leads", leader.Unit)
	}
	for _, g := range v.Grants {
		_, _ = v.Next(g, ledger.Setup{})
		_, _ = v.FenceOn(g), v.Departure(g.Unit, lost)
	}
	for _, f := range v.Fences {
		_ = v.Spent(f)
	}
	_, _, _, _, _ = v.Warnings(), v.APIServers(), v.AddonsDue(lost), v.PayloadsInUse(), v.SecretRefs()
	// Status and the dump print these.
	fuzzing.JSON(t, v.Records)
}

func FuzzRecord(f *testing.F) {
	l := sample.Ledger(f)
	signedLedger := sample.Sign(f, l)
	var others []ledger.Signed
	for _, g := range l.Grants {
		signed := signRecord(f, fullRecord(l, g))
		f.Add([]byte(signed[ed25519.SignatureSize:]), g.Role == catalog.Master)
		if g.Unit == "master/1" || g.Unit == "worker/1" {
			others = append(others, signed)
		}
	}
	own := signRecord(f, fullRecord(l, sample.Grant(f, l, "worker/0")))
	// Go reads this offset, and cannot write it.
	f.Add(bytes.Replace(own[ed25519.SignatureSize:], []byte("+23:00"), []byte("+24:00"), 1), false)
	f.Fuzz(func(t *testing.T, body []byte, asMaster bool) {
		signer := ledger.Unit("worker/0")
		if asMaster {
			signer = "master/0"
		}
		s, err := NewStore(sample.Public("model"), signedLedger)
		sample.Check(t, errors.Join(err, s.Merge(Batch{Records: others})))
		before, signed := s.View(), signBody(recordKind, string(signer), body)
		if s.MergeRecord(signBody(recordKind, "stranger", body)) == nil && !bytes.Contains(body, []byte(sample.Public("stranger").String())) {
			t.Fatal("a stranger's signature passes")
		}
		fuzzing.Bounded(t, len(body), func() { err = s.MergeRecord(signed) })
		v := s.View()
		consult(t, v)
		if r, taken := v.Records[signer]; taken && err == nil {
			g := sample.Grant(t, l, signer)
			if !asMaster && (r.Peers != nil || r.Control != nil) || r.CNI != nil && (r.CNI.Subnet != g.Subnet || r.CNI.Address != g.Address) {
				t.Errorf("%+v goes beyond its grant", r)
			}
			delete(v.Records, signer)
		}
		if !reflect.DeepEqual(v, before) {
			t.Errorf("with the error %v, the rest of the view changes to %+v", err, v.Records)
		}
	})
}

func FuzzLedger(f *testing.F) {
	first := sample.Ledger(f)
	later := sample.Revoke(f, sample.Apply(f, first, sample.Reserve("worker", 1), sample.Admit(sample.Enrol("worker/2")), sample.Load("a", "app:v1"), sample.Depart(false, "master/1")), "worker/1")
	later.Storage, later.Fences = &ledger.Storage{FSID: "f"}, []ledger.Fence{{Unit: "worker/1", Addresses: []netip.Addr{sample.SpareAddress}, Since: ledger.Version{Epoch: 1, Revision: 1}}}
	later.Rollout.Turns, later.Rollout.Halt = []ledger.Turn{{Unit: "worker/0"}}, ledger.Halt{Revision: 2, Unit: "worker/1", Cause: "it broke"}
	later.Held = map[string]spec.Application{"worker": {Role: catalog.Worker}}
	f.Add(fuzzing.JSON(f, first))
	f.Add(fuzzing.JSON(f, later))
	f.Add([]byte(`{"apiVersion":"coven/v1","version":{"epoch":2},"spec":{"apiVersion":"coven/v1"},"grants":[{"unit":"worker/0","role":"master"}],"newer":1}`))
	base := sample.Sign(f, first)
	records := Batch{Records: []ledger.Signed{signRecord(f, fullRecord(first, sample.Grant(f, first, "worker/0"))), signRecord(f, fullRecord(later, sample.Grant(f, later, "worker/2")))}}
	f.Fuzz(func(t *testing.T, body []byte) {
		s, err := NewStore(sample.Public("model"), base)
		sample.Check(t, errors.Join(err, s.Merge(records)))
		before, signed := held(s), signBody(testLedgerKind, "model", body)
		if s.MergeLedger(signBody(recordKind, "model", body)) == nil || s.MergeLedger(body) == nil && !bytes.Equal(body, base) {
			t.Fatal("it passes without a ledger's signature")
		}
		if fuzzing.Bounded(t, len(body), func() { err = s.MergeLedger(signed) }); err != nil {
			if !reflect.DeepEqual(held(s), before) {
				t.Fatalf("it is refused with %v, and changes the store", err)
			}
			return
		}
		v := s.View()
		if v.Version.Compare(first.Version) < 0 || v.APIVersion != ledger.APIVersion {
			t.Errorf("the store has gone to %v of %q", v.Version, v.APIVersion)
		}
		for unit, r := range v.Records {
			if sample.Grant(t, v.Ledger, unit).Key != r.Key {
				t.Errorf("the record of %s outlives its grant", unit)
			}
		}
		consult(t, v)
		other, err := NewStore(sample.Public("model"), signed)
		sample.Check(t, errors.Join(err, other.MergeLedger(base)))
		if !bytes.Equal(other.SignedLedger(), s.SignedLedger()) {
			t.Error("the order of arrival decides which ledger counts")
		}
	})
}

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
		read, err := ledger.Open(sample.Public("model"), signBody(testLedgerKind, "model", after))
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
		sample.Check(t, l.CheckPlace(g))
		if holder, _ := l.Holder(g.Key); holder != g || sample.Grant(t, l, g.Unit) != g || l.IsRevoked(g.Unit) || l.Spec.Applications[g.Unit.App()].Role != g.Role {
			t.Errorf("%+v clashes with the ledger", g)
		}
		if g.Role.IsNode() && (subnets[g.Subnet] || !l.Spec.Cluster().PodRange.Contains(g.Subnet.Addr())) {
			t.Errorf("%s has the subnet %s", g.Unit, g.Subnet)
		}
		subnets[g.Subnet] = true
	}
}
