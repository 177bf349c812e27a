package relation

import (
	"reflect"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/spec"
)

func policyOf(filler string, kB int) spec.Options {
	return spec.Options{catalog.OptAuditPolicy: "#" + strings.Repeat(filler, kB*1000) + "\n{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}"}
}

func TestWhateverIsAcceptedCanBeRolledOutAndReplaced(t *testing.T) {
	l := sample(t)
	roll := func(edit func(*Rollout)) {
		var err error
		l, err = l.Roll(edit)
		check(t, err)
		opened, err := OpenLedger(public("model"), signLedger(t, l))
		check(t, err)
		if !reflect.DeepEqual(opened.Rollout, l.Rollout) {
			t.Fatal("the rollout does not come back as it was signed")
		}
	}
	for _, filler := range []string{"a", "b"} {
		l = apply(t, l, setMaster(l, policyOf(filler, 670)))
		roll(func(r *Rollout) { r.Trial = new(AddonsOf(l.Spec)) })
		roll(func(r *Rollout) { r.Addons, r.Trial = *r.Trial, nil })
	}
	_, err := l.Apply(setMaster(l, policyOf("c", 700)))
	wantFault(t, err, "shorten audit-policy of master (683 KiB)")

	// Three different values do not fit, but the way back does.
	l = apply(t, l, setMaster(l, policyOf("c", 670)))
	roll(func(r *Rollout) { r.Trial = new(AddonsOf(l.Spec)) })
	_, err = l.Apply(setMaster(l, policyOf("d", 670)))
	wantFault(t, err, "let the change before it finish")
	signLedger(t, apply(t, l, setMaster(l, policyOf("b", 670)), depart(false, "worker/0")))
}

func TestARepeatedReservationTakesItsNumbersOnce(t *testing.T) {
	withID := func(id string) Proposal {
		p := reserve("worker", 2)
		p.Reserve.ID = id
		return p
	}
	l := apply(t, sample(t), withID("mine"), withID("another"), withID("mine"))
	if got, _ := l.Reservation("mine"); got != (Reserved{ID: "mine", FirstUnit: 2, FirstMachine: 5}) || l.NextUnit["worker"] != 6 {
		t.Errorf("got %+v, and next %d", got, l.NextUnit["worker"])
	}
	for i := range 2 * keptReservations {
		l = apply(t, l, withID(strings.Repeat("x", i+1)))
	}
	if len(l.Reserved) != keptReservations {
		t.Errorf("the ledger keeps %d reservations", len(l.Reserved))
	}
}

func TestAChangeStartsFromTheNewestLedgerOfItsCluster(t *testing.T) {
	older := sample(t)
	newer, _ := grow(t, older, "worker")
	for _, pair := range [][2]Ledger{{older, newer}, {newer, older}} {
		if got, err := pair[0].Latest(pair[1]); err != nil || got.Version != newer.Version {
			t.Errorf("got %v, %v", got.Version, err)
		}
	}
	newer.Cluster.EtcdID++
	_, err := older.Latest(newer)
	wantFault(t, err, "from before the last restore")
}
