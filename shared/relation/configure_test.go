package relation

import (
	"testing"

	"coven/shared/catalog"
	"coven/shared/spec"
)

func configure(app string, role catalog.Role, options spec.Options) Proposal {
	return Proposal{Configure: &Configuration{App: app, Application: spec.Application{Role: role, Options: options}}}
}

func TestConfigure(t *testing.T) {
	old := sample(t)
	labelled := configure("worker", catalog.Worker, spec.Options{catalog.OptLabels: "tier=web"})
	l := apply(t, old, labelled, labelled, configure("gpu", catalog.Worker, nil))
	if l.Spec.Pool("worker").Labels["tier"] != "web" || l.Spec.Applications["gpu"].Role != catalog.Worker || l.Spec.Revision != old.Spec.Revision+2 {
		t.Errorf("the spec is %+v", l.Spec)
	}
	if len(old.Spec.Applications) != 3 || len(old.Spec.Pool("worker").Labels) != 0 {
		t.Errorf("the old ledger became %+v", old.Spec)
	}
	for fault, p := range map[string]Proposal{
		"has no '='":                     configure("worker", catalog.Worker, spec.Options{catalog.OptLabels: "tier"}),
		`set it back to "10.1.0.0/16"`:   configure("master", catalog.Master, spec.Options{catalog.OptPodCIDR: "10.2.0.0/16"}),
		"worker/0, which is a worker":    configure("worker", catalog.E2E, nil),
		"already runs the control plane": configure("second", catalog.Master, nil),
	} {
		_, err := l.Apply(p)
		wantFault(t, err, fault)
	}
}

func TestAnOptionThatASpecPredatesIsNoChange(t *testing.T) {
	l := sample(t)
	delete(l.Spec.Applications["worker"].Options, catalog.OptLabels)
	if next := apply(t, l, configure("worker", catalog.Worker, spec.Options{catalog.OptLabels: ""})); next.Version != l.Version {
		t.Errorf("the ledger moved to %+v", next.Version)
	}
}

func TestJujuNumbersItsOwnUnits(t *testing.T) {
	l, err := NewJujuLedger("test", sampleSpec("10.1.0.0/16"), enrol("master/4"))
	check(t, err)
	l = apply(t, l, admit(enrol("worker/7")), admit(enrol("worker/2")))
	if len(l.Grants) != 3 || len(l.Operators) != 0 || l.Founder != public("master/4") || l.Command("status") != "juju status" {
		t.Errorf("the ledger is %+v", l)
	}
	l, err = l.Revoke("worker/7")
	check(t, err)
	_, err = l.Apply(admit(enrol("worker/7")))
	wantFault(t, err, "never reused")
}
