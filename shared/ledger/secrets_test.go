package ledger_test

import (
	"bytes"
	"reflect"
	"slices"
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/test/sample"
)

var testSecretKey = spec.NewSecretKey(sample.Private("model").Seed())

// setMaster proposes the masters' options with some changed, as a front end seals them.
func setMaster(l ledger.Ledger, options spec.Options) ledger.Proposal {
	app := l.Spec.Applications["master"].Complete()
	for name, value := range options {
		app.Options[name] = value
	}
	secrets := spec.Secrets{}
	return ledger.Proposal{Configure: &ledger.Configuration{App: "master", Application: app.Seal(secrets)}, Secrets: secrets}
}

// withPlainSecrets has a plain reference in every place where an earlier Coven left them.
func withPlainSecrets(t *testing.T) ledger.Ledger {
	l := sample.Ledger(t)
	for _, key := range []string{"former", "admin"} {
		l = sample.Apply(t, l, setMaster(l, spec.Options{catalog.OptCephMonitors: "192.0.2.1", catalog.OptCephKey: key}))
	}
	l = ledger.WithoutRollout(l)
	l.Held = map[string]spec.Application{"master": setMaster(l, spec.Options{catalog.OptCephKey: "held"}).Configure.Application}
	l.Storage = &ledger.Storage{Monitors: []string{"192.0.2.1"}, Controller: ledger.CephUser{Key: spec.RefOf("controller")}, Node: ledger.CephUser{Key: spec.RefOf("node")}}
	l.Storage.Source = l.Storage.SourceOf(l.Spec.Ceph())
	l.Rollout.Halt = ledger.Halt{Revision: l.Spec.Revision, Unit: "master/0", Cause: "it broke"}
	return l
}

func TestRekeyingLeavesNothingToTestAGuessWithAndStartsNoWork(t *testing.T) {
	old := withPlainSecrets(t)
	before := sample.Sign(t, old)
	l := ledger.Rekey(old, testSecretKey)
	signed := sample.Sign(t, l)
	for _, digest := range []string{"former", "admin", "held", "controller", "node"} {
		ref := spec.RefOf(digest)
		if bytes.Contains(signed, []byte(ref.Digest())) || !bytes.Contains(signed, []byte(testSecretKey.Keyed(ref))) {
			t.Errorf("the secret %q is not keyed", digest)
		}
	}
	if l.Storage.Source == old.Storage.Source || l.Storage.Source != l.Storage.SourceOf(l.Spec.Ceph()) {
		t.Error("Ceph's source does not follow the keyed reference")
	}
	if _, halted := l.Halted(); !halted || !l.Rollout.Addons.Equal(ledger.AddonsOf(l.Spec)) || l.Spec.Revision != old.Spec.Revision+1 {
		t.Errorf("got revision %d with rollout %+v", l.Spec.Revision, l.Rollout)
	}
	if !reflect.DeepEqual(ledger.Rekey(l, testSecretKey), l) || !bytes.Equal(sample.Sign(t, old), before) {
		t.Error("rekeying changes a keyed ledger, or its own input")
	}
}

func TestTheSameSecretIsNoChangeAndANewOneIsKeyed(t *testing.T) {
	plain := withPlainSecrets(t)
	plain.Held = nil
	for _, l := range []ledger.Ledger{plain, ledger.Rekey(plain, testSecretKey)} {
		if same := sample.Apply(t, l, ledger.KeySecrets(l, setMaster(l, spec.Options{catalog.OptCephKey: "admin"}), testSecretKey)); same.Version != l.Version {
			t.Errorf("the same value changes %v", same.Spec.Diff(l.Spec))
		}
		p := ledger.KeySecrets(l, setMaster(l, spec.Options{catalog.OptCephKey: "other"}), testSecretKey)
		if ref := sample.Apply(t, l, p).Spec.Ceph().Key; ref.Plain() || p.Secrets[ref] != "other" || !testSecretKey.Fits(ref, "other") || testSecretKey.Fits(ref, "admin") {
			t.Errorf("got %s for %v", ref, p.Secrets)
		}
	}
}

func TestOnlyTheNewestLargeValuesAreKeptForARollback(t *testing.T) {
	sizes := map[spec.SecretRef]int{"oldest": 1 << 20, "password": 8, "older": catalog.MaxSetBytes, "newest": catalog.MaxSetBytes}
	l := ledger.Ledger{Former: []ledger.FormerSecret{{Ref: "oldest"}, {Ref: "password"}, {Ref: "older"}, {Ref: "newest"}, {Ref: "lost", Revision: 6}}}
	l.Spec.Revision = 7
	got := ledger.ForgetLargeSecrets(l, func(ref spec.SecretRef) int { return sizes[ref] }).SecretRefs()
	if !slices.Equal(got, []spec.SecretRef{"password", "older", "newest"}) || l.Former[0].Ref != "oldest" {
		t.Errorf("got %v of %v", got, l.Former)
	}
}
