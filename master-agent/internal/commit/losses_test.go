package commit

import (
	"net/netip"
	"testing"

	"coven/master-agent/internal/extras"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

func TestJujusOptionsThatLoseSomethingWaitForApply(t *testing.T) {
	const policy = "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Metadata}]}"
	app := func(options spec.Options) spec.Application {
		return spec.Application{Role: catalog.Master, Options: options}.WithDefaults()
	}
	s := spec.Spec{Applications: map[string]spec.Application{"master": app(nil)}}.WithDefaults()
	l, err := ledger.NewForJuju("m", s, ledger.Enrolment{Unit: "master/0", Key: ledger.Key{1}, Address: netip.MustParseAddr("192.0.2.1"), Node: "n"})
	if err != nil {
		t.Fatal(err)
	}
	offer := func(options spec.Options) ledger.Proposal {
		return ledger.Proposal{Configure: &ledger.Configuration{App: "master", Application: app(options)}}
	}
	for _, step := range []struct {
		name         string
		proposal     ledger.Proposal
		audits, held bool
	}{
		{"turned on", offer(spec.Options{catalog.OptAuditPolicy: policy}), true, false},
		{"turned off", offer(nil), true, true},
		{"offered again", offer(nil), true, true},
		{"with another change", offer(spec.Options{catalog.OptLabels: "a=b"}), true, true},
		{"applied", ledger.Proposal{Release: true}, false, false},
		{"a taint that evicts", offer(spec.Options{catalog.OptTaints: "gone:NoExecute"}), false, true},
		{"no drain", offer(spec.Options{catalog.OptKubeletConfig: "{maxPods: 50}"}), false, false},
		{"a drain", offer(spec.Options{catalog.OptKubeletConfig: "{topologyManagerPolicy: best-effort}"}), false, true},
	} {
		l, err = applyOrHold(&extras.Library{Vault: func(spec.SecretRef) (string, bool) { return "", false }}, l, step.proposal)
		if audits := l.Spec.ControlPlane().AuditPolicy != ""; err != nil || audits != step.audits || l.Holds() != step.held {
			t.Fatalf("%s: audits is %t, held is %t, %v", step.name, audits, l.Holds(), err)
		}
	}
}
