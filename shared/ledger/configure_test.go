package ledger_test

import (
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/test/sample"
)

func TestConfigure(t *testing.T) {
	old := sample.Ledger(t)
	labelled := sample.Configure("worker", catalog.Worker, spec.Options{catalog.OptLabels: "tier=web"})
	l := sample.Apply(t, old, labelled, labelled, sample.Configure("gpu", catalog.Worker, nil))
	if l.Spec.Pool("worker").Labels["tier"] != "web" || l.Spec.Applications["gpu"].Role != catalog.Worker || l.Spec.Revision != old.Spec.Revision+2 {
		t.Errorf("the spec is %+v", l.Spec)
	}
	if len(old.Spec.Applications) != 3 || len(old.Spec.Pool("worker").Labels) != 0 {
		t.Errorf("the old ledger became %+v", old.Spec)
	}
	for fault, p := range map[string]ledger.Proposal{
		"has no '='":                     sample.Configure("worker", catalog.Worker, spec.Options{catalog.OptLabels: "tier"}),
		`set it back to "10.1.0.0/16"`:   sample.Configure("master", catalog.Master, spec.Options{catalog.OptPodCIDR: "10.2.0.0/16"}),
		"worker/0, which is a worker":    sample.Configure("worker", catalog.E2E, nil),
		"already runs the control plane": sample.Configure("second", catalog.Master, nil),
	} {
		_, err := ledger.Apply(l, p)
		sample.WantFault(t, err, fault)
	}
}

func TestAnOptionThatASpecPredatesIsNoChange(t *testing.T) {
	l := sample.Ledger(t)
	delete(l.Spec.Applications["worker"].Options, catalog.OptLabels)
	if next := sample.Apply(t, l, sample.Configure("worker", catalog.Worker, spec.Options{catalog.OptLabels: ""})); next.Version != l.Version {
		t.Errorf("the ledger moved to %+v", next.Version)
	}
}

func TestJujuNumbersItsOwnUnits(t *testing.T) {
	l, err := ledger.NewForJuju("test", sample.Spec("10.1.0.0/16"), sample.Enrol("master/4"))
	sample.Check(t, err)
	l = sample.Apply(t, l, sample.Admit(sample.Enrol("worker/7")), sample.Admit(sample.Enrol("worker/2")))
	if len(l.Grants) != 3 || len(l.Operators) != 0 || l.Founder != sample.Public("master/4") || l.Command("status") != "juju status" {
		t.Errorf("the ledger is %+v", l)
	}
	l, err = ledger.Revoke(l, "worker/7")
	sample.Check(t, err)
	_, err = ledger.Apply(l, sample.Admit(sample.Enrol("worker/7")))
	sample.WantFault(t, err, "never reused")
}
