package relation

import (
	"bytes"
	"reflect"
	"testing"

	"coven/shared/catalog"
	"coven/shared/spec"
)

var testSecretKey = spec.NewSecretKey(private("model").Seed())

// setMaster proposes the masters' options with some changed, as a front end seals them.
func setMaster(l Ledger, options spec.Options) Proposal {
	app := l.Spec.Applications["master"].Complete()
	for name, value := range options {
		app.Options[name] = value
	}
	secrets := spec.Secrets{}
	return Proposal{Configure: &Configuration{App: "master", Application: app.Seal(secrets)}, Secrets: secrets}
}

// withPlainSecrets has a plain reference in every place where an earlier Coven left them.
func withPlainSecrets(t *testing.T) Ledger {
	l := sample(t)
	for _, key := range []string{"former", "admin"} {
		l = apply(t, l, setMaster(l, spec.Options{catalog.OptCephMonitors: "192.0.2.1", catalog.OptCephKey: key}))
	}
	l = l.WithoutRollout()
	l.Held = map[string]spec.Application{"master": setMaster(l, spec.Options{catalog.OptCephKey: "held"}).Configure.Application}
	l.Storage = &Storage{Monitors: []string{"192.0.2.1"}, Controller: CephUser{Key: spec.RefOf("controller")}, Node: CephUser{Key: spec.RefOf("node")}}
	l.Storage.Source = l.Storage.SourceOf(l.Spec.Ceph())
	l.Rollout.Halt = Halt{Revision: l.Spec.Revision, Unit: "master/0", Cause: "it broke"}
	return l
}

func TestRekeyingLeavesNothingToTestAGuessWithAndStartsNoWork(t *testing.T) {
	old := withPlainSecrets(t)
	before := signLedger(t, old)
	l := old.Rekey(testSecretKey)
	signed := signLedger(t, l)
	for _, digest := range []string{"former", "admin", "held", "controller", "node"} {
		ref := spec.RefOf(digest)
		if bytes.Contains(signed, []byte(ref.Digest())) || !bytes.Contains(signed, []byte(testSecretKey.Keyed(ref))) {
			t.Errorf("the secret %q is not keyed", digest)
		}
	}
	if l.Storage.Source == old.Storage.Source || l.Storage.Source != l.Storage.SourceOf(l.Spec.Ceph()) {
		t.Error("Ceph's source does not follow the keyed reference")
	}
	if _, halted := l.Halted(); !halted || !l.Rollout.Addons.Equal(AddonsOf(l.Spec)) || l.Spec.Revision != old.Spec.Revision+1 {
		t.Errorf("got revision %d with rollout %+v", l.Spec.Revision, l.Rollout)
	}
	if !reflect.DeepEqual(l.Rekey(testSecretKey), l) || !bytes.Equal(signLedger(t, old), before) {
		t.Error("rekeying changes a keyed ledger, or its own input")
	}
}

func TestRekeyingWaitsForOlderAgentsAndRollouts(t *testing.T) {
	v := View{Ledger: withPlainSecrets(t), Records: map[Unit]Record{"master/0": {Applied: Applied{Agent: "new"}}, "worker/0": {Applied: Applied{Agent: "old"}}}}
	older := v.RekeyDue("new")
	v.Records["worker/0"] = v.Records["master/0"]
	due := v.RekeyDue("new")
	v.Rollout.Turns = []Turn{{Unit: "worker/0"}}
	if older || !due || v.RekeyDue("new") {
		t.Errorf("due with an older agent: %t; with none: %t; during a turn: %t", older, due, v.RekeyDue("new"))
	}
}

func TestTheSameSecretIsNoChangeAndANewOneIsKeyed(t *testing.T) {
	plain := withPlainSecrets(t)
	plain.Held = nil
	for _, l := range []Ledger{plain, plain.Rekey(testSecretKey)} {
		if same := apply(t, l, l.KeySecrets(setMaster(l, spec.Options{catalog.OptCephKey: "admin"}), testSecretKey)); same.Version != l.Version {
			t.Errorf("the same value changes %v", same.Spec.Diff(l.Spec))
		}
		p := l.KeySecrets(setMaster(l, spec.Options{catalog.OptCephKey: "other"}), testSecretKey)
		if ref := apply(t, l, p).Spec.Ceph().Key; ref.Plain() || p.Secrets[ref] != "other" || !testSecretKey.Fits(ref, "other") || testSecretKey.Fits(ref, "admin") {
			t.Errorf("got %s for %v", ref, p.Secrets)
		}
	}
}
