package ledger_test

import (
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/test/sample"
)

func TestALedgerNeverHoldsASecretsValue(t *testing.T) {
	const key = "AQBvaBFZAAAAABAA9VHgwCg3rWn8fMaX8KL01A=="
	p := sample.Configure("master", catalog.Master, spec.Options{catalog.OptCephMonitors: "192.0.2.1", catalog.OptCephKey: key})
	_, err := ledger.Apply(sample.Ledger(t), p)
	sample.WantFault(t, err, "holds the value of a secret option")

	secrets := spec.Secrets{}
	p.Configure.Application = p.Configure.Seal(secrets)
	if l := sample.Apply(t, sample.Ledger(t), p); secrets[l.Spec.Ceph().Key] != key || len(l.SecretRefs()) != 1 || !l.UsesCeph() {
		t.Errorf("the spec is %+v", l.Spec)
	}
}

func TestCephDevIsOneUnitThatStaysWhileItIsUsed(t *testing.T) {
	relate := ledger.Proposal{Relate: &spec.Relation{Endpoint: catalog.CephClient, Provider: "ceph", Requirer: "master"}}
	l, g := sample.Grow(t, sample.Apply(t, sample.Ledger(t), sample.Configure("ceph", catalog.Ceph, nil), relate), "ceph")
	_, err := ledger.Apply(l, sample.Reserve("ceph", 1))
	sample.WantFault(t, err, "runs as one unit")
	_, err = ledger.Apply(l, sample.Configure("master", catalog.Master, spec.Options{catalog.OptCephMonitors: "192.0.2.1", catalog.OptCephKey: string(spec.RefOf("k"))}))
	sample.WantFault(t, err, "a cluster takes one Ceph")
	l, err = ledger.SetStorage(l, &ledger.Storage{Provider: g.Unit})
	sample.Check(t, err)
	_, err = ledger.Apply(l, sample.Depart(false, g.Unit))
	sample.WantFault(t, err, "it holds the cluster's volumes")
	sample.Apply(t, l, sample.Depart(true, g.Unit))
}
