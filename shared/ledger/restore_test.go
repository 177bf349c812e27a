package ledger_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/test/sample"
)

func foundedLedger(t *testing.T) ledger.Ledger {
	t.Helper()
	l, err := ledger.Found(sample.LedgerOf(t, "10.1.0.0/16", "master/0", "worker/0", "worker/1"), ledger.Identity{ID: "ca", EtcdID: 1})
	sample.Check(t, err)
	return l
}

func withOptions(t *testing.T, l ledger.Ledger, app string, options spec.Options) ledger.Ledger {
	t.Helper()
	c := ledger.Configuration{App: app, Application: l.Spec.Applications[app].Complete()}
	maps.Copy(c.Options, options)
	l, err := ledger.Apply(l, ledger.Proposal{Configure: &c})
	sample.Check(t, err)
	return l
}

func restorationOf(saved ledger.Ledger, held ...spec.SecretRef) ledger.Restoration {
	successor := sample.Enrol("master/1")
	successor.Machine = "9"
	return ledger.Restoration{
		Saved: saved, EtcdID: 2, Lost: []ledger.Unit{"master/0"}, Admit: []ledger.Enrolment{successor},
		Holds: func(ref spec.SecretRef) bool { return slices.Contains(held, ref) },
	}
}

func TestRestoreKeepsLaterDecisions(t *testing.T) {
	saved := foundedLedger(t)
	newest, err := ledger.Apply(saved, ledger.Proposal{Reserve: &ledger.Reservation{App: "worker", Units: 1, Machines: 1}, Admit: []ledger.Enrolment{sample.Enrol("worker/2")}, Upgrade: "later"})
	sample.Check(t, err)
	newest, err = ledger.Revoke(withOptions(t, newest, "worker", spec.Options{catalog.OptLabels: "a=b"}), "worker/1")
	sample.Check(t, err)
	newest.Rollout.Put(ledger.Turn{Unit: "worker/0"})
	newest.Version.Epoch = 4
	untouched := fmt.Sprint(newest)

	r := restorationOf(saved)
	r.Operator = sample.Public("heir")
	l, notes, err := ledger.Restore(newest, r)
	sample.Check(t, err)
	var grants []string
	for _, g := range l.Grants {
		grants = append(grants, fmt.Sprint(g.Unit, " ", g.Subnet))
	}
	for _, c := range [][2]string{
		{strings.Join(grants, ", "), "master/1 10.1.4.0/24, worker/0 10.1.1.0/24, worker/2 10.1.3.0/24"},
		{fmt.Sprint(l.IsRevoked("master/0"), l.IsRevoked("worker/1")), "true true"},
		{fmt.Sprint(l.NextUnit, l.NextMachine), "map[master:2 worker:3] 10"},
		{fmt.Sprint(l.Version.Epoch, l.Spec.Revision), fmt.Sprint(5, newest.Spec.Revision+1)},
		{fmt.Sprint(l.Cluster, l.Founder), fmt.Sprint(ledger.Identity{"ca", 2, 1}, saved.Founder)},
		{fmt.Sprint(l.Spec.Payload, l.Spec.Pool("worker").Labels), "latermap[a:b]"},
		{fmt.Sprint(l.Rollout.Turns, l.Fences, notes), "[] [] []"},
		{fmt.Sprint(l.Operators), fmt.Sprint([]ledger.Key{sample.Public("operator"), sample.Public("heir")})},
		{fmt.Sprint(newest), untouched},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s; want %s", c[0], c[1])
		}
	}
}

func TestRestoreTakesTheDatasLedgerIfNoSurvivorHasIt(t *testing.T) {
	stale := foundedLedger(t)
	saved, err := ledger.Revoke(stale, "worker/1")
	sample.Check(t, err)
	l, _, err := ledger.Restore(stale, restorationOf(saved))
	if sample.Check(t, err); !l.IsRevoked("worker/1") {
		t.Error("worker/1 is back")
	}
}

func TestRestoreTakesDataFromBeforeANewCA(t *testing.T) {
	saved := foundedLedger(t)
	newer := saved
	newer.CAHash = "other"
	l, _, err := ledger.Restore(newer, restorationOf(saved))
	if sample.Check(t, err); l.ClusterID() != saved.ClusterID() {
		t.Errorf("the cluster's ID became %s", l.ClusterID())
	}
}

func TestRestoreRefuses(t *testing.T) {
	l := foundedLedger(t)
	for want, edit := range map[string]func(*ledger.Restoration){
		"another cluster":      func(r *ledger.Restoration) { r.Saved.Cluster.ID = "other" },
		"no master would stay": func(r *ledger.Restoration) { r.Admit = nil },
		"given out before":     func(r *ledger.Restoration) { r.Admit[0].Unit = "master/0" },
		"key of a removed":     func(r *ledger.Restoration) { r.Admit[0].Key = sample.Public("master/0") },
	} {
		r := restorationOf(l)
		edit(&r)
		_, _, err := ledger.Restore(l, r)
		sample.WantFault(t, err, want)
	}
}

func TestRestoreNamesNoSecretThatIsLost(t *testing.T) {
	old, between, last := spec.RefOf("old"), spec.RefOf("between"), spec.RefOf("last")
	withKey := func(l ledger.Ledger, key spec.SecretRef) ledger.Ledger {
		return withOptions(t, l, "master", spec.Options{catalog.OptCephMonitors: "192.0.2.1", catalog.OptCephKey: string(key)})
	}
	bare := foundedLedger(t)
	saved := withKey(bare, old)
	newest, err := ledger.SetStorage(withKey(withKey(saved, between), last), &ledger.Storage{Controller: ledger.CephUser{Key: last}, Node: ledger.CephUser{Key: last}})
	sample.Check(t, err)
	for want, r := range map[spec.SecretRef]ledger.Restoration{old: restorationOf(saved, old), "": restorationOf(bare), last: restorationOf(saved, last)} {
		l, notes, err := ledger.Restore(newest, r)
		sample.Check(t, err)
		if l.Spec.Ceph().Key != want || (notes == nil) != (want == last) || slices.ContainsFunc(l.SecretRefs(), func(ref spec.SecretRef) bool { return !r.Holds(ref) }) {
			t.Errorf("holding %q: the key is %q, the secrets are %v, and the notes %q", want, l.Spec.Ceph().Key, l.SecretRefs(), notes)
		}
		if fenced := len(l.Fences) == 1 && l.Fences[0].Unit == "master/0"; fenced != (l.Storage != nil) || fenced != (want == last) {
			t.Errorf("holding %q: Ceph is %v, with fences %v", want, l.Storage, l.Fences)
		}
	}
}

func TestRestoreNeverEmptiesASetWhoseObjectsItBringsBack(t *testing.T) {
	const option = catalog.SetPrefix + "db"
	old, last := spec.RefOf("old"), spec.RefOf("last")
	bare := foundedLedger(t)
	saved := withOptions(t, bare, "master", spec.Options{option: string(old)})
	newest := withOptions(t, saved, "master", spec.Options{option: string(last)})
	for want, r := range map[spec.SecretRef]ledger.Restoration{old: restorationOf(saved, old), last: restorationOf(newest, old), "": restorationOf(bare)} {
		l, notes, err := ledger.Restore(newest, r)
		if sample.Check(t, err); l.Spec.Manifests()[option] != want || len(notes) != 1 {
			t.Errorf("the set is %q, want %q; the notes are %q", l.Spec.Manifests()[option], want, notes)
		}
	}
}

func TestRestoreLeavesOutOptionsThatBrokeAMaster(t *testing.T) {
	saved := foundedLedger(t)
	newest := withOptions(t, saved, "master", spec.Options{catalog.OptExtraSANs: "bad.example.com"})
	newest.Rollout.Halt = ledger.Halt{Revision: newest.Spec.Revision, Unit: "master/0", Cause: "it broke"}
	l, notes, err := ledger.Restore(newest, restorationOf(saved))
	if sample.Check(t, err); len(l.Spec.Cluster().ExtraSANs) > 0 || len(notes) != 1 {
		t.Errorf("the names are %v, and the notes %q", l.Spec.Cluster().ExtraSANs, notes)
	}
}

func TestRestoreKeepsAHaltOnASurvivor(t *testing.T) {
	saved := foundedLedger(t)
	for unit, want := range map[ledger.Unit]bool{"worker/0": true, "master/0": false} {
		newest := saved
		newest.Rollout.Halt = ledger.Halt{Revision: newest.Spec.Revision, Unit: unit, Cause: "it broke"}
		l, _, err := ledger.Restore(newest, restorationOf(saved))
		sample.Check(t, err)
		if _, halted := l.Halted(); halted != want {
			t.Errorf("after a halt on %s, halted is %v", unit, halted)
		}
	}
}

func TestAModelKeepsAnOperator(t *testing.T) {
	first, second := sample.Public("operator"), sample.Public("second")
	l := foundedLedger(t)
	_, err := ledger.ChangeOperators(l, ledger.OperatorChange{Remove: first}, ledger.Stamp{})
	sample.WantFault(t, err, "the last operator")
	_, err = ledger.ChangeOperators(l, ledger.OperatorChange{Add: sample.Public("worker/0")}, ledger.Stamp{})
	sample.WantFault(t, err, "the key of worker/0")
	next := l
	for _, c := range []ledger.OperatorChange{{Add: second}, {Add: second}, {Remove: first}} {
		next, err = ledger.ChangeOperators(next, c, ledger.Stamp{})
		sample.Check(t, err)
	}
	if !slices.Equal(next.Operators, []ledger.Key{second}) || next.Version.Revision != l.Version.Revision+2 || next.Spec.Revision != l.Spec.Revision {
		t.Errorf("operators %v at %v", next.Operators, next.Version)
	}
	l.Juju = true
	_, err = ledger.ChangeOperators(l, ledger.OperatorChange{Add: second}, ledger.Stamp{})
	sample.WantFault(t, err, "operated by Juju")
}

func TestRestoreLeavesOutOptionsThatALostMasterWasTrying(t *testing.T) {
	saved := withOptions(t, foundedLedger(t), "master", spec.Options{catalog.OptEtcdArgs: "max-request-bytes=8"})
	saved.Rollout.Put(ledger.Turn{Unit: "master/0", Step: ledger.Step{To: ledger.Setup{Revision: saved.Spec.Revision}}})
	l, notes, err := ledger.Restore(saved, restorationOf(saved))
	sample.Check(t, err)
	if flags := l.Spec.Applications["master"].Options[catalog.OptEtcdArgs]; flags != "" || !strings.Contains(fmt.Sprint(notes), "last good options") {
		t.Errorf("the new master gets the flags %q, with the notes %q", flags, notes)
	}
}

func TestRestoreKeepsTheExtraManifestsWhenOtherOptionsGoBack(t *testing.T) {
	saved := withOptions(t, foundedLedger(t), "master", spec.Options{catalog.OptEtcdArgs: "max-request-bytes=8"})
	const manifests = "sha256:0123"
	saved.Spec.Applications["master"].Options[catalog.OptExtraManifests] = manifests
	saved.Rollout.Put(ledger.Turn{Unit: "master/0", Step: ledger.Step{To: ledger.Setup{Revision: saved.Spec.Revision}}})
	good, changed := ledger.LastGoodMaster(saved)
	if good.Options[catalog.OptExtraManifests] != manifests || !slices.Equal(changed, []string{catalog.OptEtcdArgs}) {
		t.Errorf("the options %q go back, to %v", changed, good.Options)
	}
}
