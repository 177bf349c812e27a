package master

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"coven/master-agent/internal/addons"
	"coven/master-agent/internal/ceph"
	"coven/master-agent/internal/rollout"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/test/fuzzing"
	"coven/test/sample"
)

func signRecord(t testing.TB, r relation.Record) ledger.Signed {
	t.Helper()
	signed, err := r.Sign(sample.Public("model"), sample.Private(r.Unit))
	sample.Check(t, err)
	return signed
}

// fullRecord has every bag, and asks for a turn.
func fullRecord(l ledger.Ledger, g ledger.Grant) relation.Record {
	r, running := relation.Record{Unit: g.Unit, Key: g.Key, Granted: g.Since, Counter: 7, Status: relation.Status{State: relation.Active}}, ledger.SetupOf(l.Spec)
	next := running
	next.Renewal++
	r.Status.Since, r.Warnings = time.Date(2026, 1, 2, 3, 4, 5, 0, time.FixedZone("", 23*3600)), []string{"low on disk"}
	r.Peers = &relation.PeersBag{Address: g.Address, Etcd: relation.Voter, Term: 2, Departures: []relation.Progress{{Unit: "worker/1", Message: "draining"}}}
	r.Control = &relation.ControlBag{APIEndpoint: g.APIServer(), DNSAddress: sample.SpareAddress}
	r.CNI = &relation.CNIBag{Subnet: g.Subnet, Address: g.Address, MTU: 1450}
	r.Ceph = &relation.CephBag{Address: sample.SpareAddress, Dropped: ledger.Version{Epoch: 1, Revision: 1}}
	r.Rollout = &relation.RolloutBag{Running: running, Healthy: true, Assessed: 1, Wants: &ledger.Step{From: running, To: next, Drain: "kubelet"}}
	return r
}

// consult asks a view all that agents and front ends ask of one.
func consult(t *testing.T, v relation.View) {
	t.Helper()
	lost := func(u ledger.Unit) bool { return u == "master/1" }
	if unit, _, _ := rollout.NextTurn(v, lost); unit != "" && v.Records[unit].Rollout.Wants == nil {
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
		_ = ceph.Unmounted(v, f)
	}
	_, _, _, _, _ = v.Warnings(), v.APIServers(), addons.Due(v, lost), v.PayloadsInUse(), v.SecretRefs()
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
		s, err := relation.NewStore(sample.Public("model"), signedLedger)
		sample.Check(t, errors.Join(err, s.Merge(relation.Batch{Records: others})))
		before, signed := s.View(), sample.SignBody("record", string(signer), body)
		if s.MergeRecord(sample.SignBody("record", "stranger", body)) == nil && !bytes.Contains(body, []byte(sample.Public("stranger").String())) {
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
	records := relation.Batch{Records: []ledger.Signed{signRecord(f, fullRecord(first, sample.Grant(f, first, "worker/0"))), signRecord(f, fullRecord(later, sample.Grant(f, later, "worker/2")))}}
	f.Fuzz(func(t *testing.T, body []byte) {
		s, err := relation.NewStore(sample.Public("model"), base)
		sample.Check(t, errors.Join(err, s.Merge(records)))
		before, signed := s.Since(relation.Digest{}), sample.SignBody("ledger", "model", body)
		if s.MergeLedger(sample.SignBody("record", "model", body)) == nil || s.MergeLedger(body) == nil && !bytes.Equal(body, base) {
			t.Fatal("it passes without a ledger's signature")
		}
		if fuzzing.Bounded(t, len(body), func() { err = s.MergeLedger(signed) }); err != nil {
			if !reflect.DeepEqual(s.Since(relation.Digest{}), before) {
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
		other, err := relation.NewStore(sample.Public("model"), signed)
		sample.Check(t, errors.Join(err, other.MergeLedger(base)))
		if !bytes.Equal(other.SignedLedger(), s.SignedLedger()) {
			t.Error("the order of arrival decides which ledger counts")
		}
	})
}
