package ledger_test

import (
	"reflect"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/test/sample"
)

func policyOf(filler string, kB int) spec.Options {
	return spec.Options{catalog.OptAuditPolicy: "#" + strings.Repeat(filler, kB*1000) + "\n{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}"}
}

func TestWhateverIsAcceptedCanBeRolledOutAndReplaced(t *testing.T) {
	l := sample.Ledger(t)
	roll := func(edit func(*ledger.Rollout)) {
		var err error
		l, err = ledger.EditRollout(l, edit)
		sample.Check(t, err)
		opened, err := ledger.Open(sample.Public("model"), sample.Sign(t, l))
		sample.Check(t, err)
		if !reflect.DeepEqual(opened.Rollout, l.Rollout) {
			t.Fatal("the rollout does not come back as it was signed")
		}
	}
	for _, filler := range []string{"a", "b"} {
		l = sample.Apply(t, l, setMaster(l, policyOf(filler, 670)))
		roll(func(r *ledger.Rollout) { r.Trial = new(ledger.AddonsOf(l.Spec)) })
		roll(func(r *ledger.Rollout) { r.Addons, r.Trial = *r.Trial, nil })
	}
	_, err := ledger.Apply(l, setMaster(l, policyOf("c", 700)))
	sample.WantFault(t, err, "shorten audit-policy of master (683 KiB)")

	// Three different values do not fit, but the way back does.
	l = sample.Apply(t, l, setMaster(l, policyOf("c", 670)))
	roll(func(r *ledger.Rollout) { r.Trial = new(ledger.AddonsOf(l.Spec)) })
	_, err = ledger.Apply(l, setMaster(l, policyOf("d", 670)))
	sample.WantFault(t, err, "let the change before it finish")
	sample.Sign(t, sample.Apply(t, l, setMaster(l, policyOf("b", 670)), sample.Depart(false, "worker/0")))
}

func TestARepeatedReservationTakesItsNumbersOnce(t *testing.T) {
	withID := func(id string) ledger.Proposal {
		p := sample.Reserve("worker", 2)
		p.Reserve.ID = id
		return p
	}
	l := sample.Apply(t, sample.Ledger(t), withID("mine"), withID("another"), withID("mine"))
	if got, _ := l.Reservation("mine"); got != (ledger.Reserved{ID: "mine", FirstUnit: 2, FirstMachine: 5}) || l.NextUnit["worker"] != 6 {
		t.Errorf("got %+v, and next %d", got, l.NextUnit["worker"])
	}
	for i := range 2 * ledger.KeptReservations {
		l = sample.Apply(t, l, withID(strings.Repeat("x", i+1)))
	}
	if len(l.Reserved) != ledger.KeptReservations {
		t.Errorf("the ledger keeps %d reservations", len(l.Reserved))
	}
}

func TestAChangeStartsFromTheNewestLedgerOfItsCluster(t *testing.T) {
	older := sample.Ledger(t)
	newer, _ := sample.Grow(t, older, "worker")
	for _, pair := range [][2]ledger.Ledger{{older, newer}, {newer, older}} {
		if got, err := ledger.Latest(pair[0], pair[1]); err != nil || got.Version != newer.Version {
			t.Errorf("got %v, %v", got.Version, err)
		}
	}
	newer.Cluster.EtcdID++
	_, err := ledger.Latest(older, newer)
	sample.WantFault(t, err, "from before the last restore")
}
