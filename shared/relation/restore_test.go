package relation

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/spec"
)

func foundedLedger(t *testing.T) Ledger {
	t.Helper()
	l, err := ledgerOf(t, "10.1.0.0/16", "master/0", "worker/0", "worker/1").Found(Identity{CAHash: "ca", EtcdID: 1})
	check(t, err)
	return l
}

func withOptions(t *testing.T, l Ledger, app string, options spec.Options) Ledger {
	t.Helper()
	c := Configuration{App: app, Application: l.Spec.Applications[app].Complete()}
	maps.Copy(c.Options, options)
	l, err := l.Apply(Proposal{Configure: &c})
	check(t, err)
	return l
}

func restorationOf(saved Ledger, held ...spec.SecretRef) Restoration {
	successor := enrol("master/1")
	successor.Machine = "9"
	return Restoration{
		Saved: saved, EtcdID: 2, Lost: []Unit{"master/0"}, Admit: []Enrolment{successor},
		Holds: func(ref spec.SecretRef) bool { return slices.Contains(held, ref) },
	}
}

func TestRestoreKeepsLaterDecisions(t *testing.T) {
	saved := foundedLedger(t)
	newest, err := saved.Apply(Proposal{Reserve: &Reservation{App: "worker", Units: 1, Machines: 1}, Admit: []Enrolment{enrol("worker/2")}, Upgrade: "later"})
	check(t, err)
	newest, err = withOptions(t, newest, "worker", spec.Options{catalog.OptLabels: "a=b"}).Revoke("worker/1")
	check(t, err)
	newest.Rollout.Put(Turn{Unit: "worker/0"})
	newest.Version.Epoch = 4
	untouched := fmt.Sprint(newest)

	r := restorationOf(saved)
	r.Operator = public("heir")
	l, notes, err := newest.Restore(r)
	check(t, err)
	var grants []string
	for _, g := range l.Grants {
		grants = append(grants, fmt.Sprint(g.Unit, " ", g.Subnet))
	}
	for _, c := range [][2]string{
		{strings.Join(grants, ", "), "master/1 10.1.4.0/24, worker/0 10.1.1.0/24, worker/2 10.1.3.0/24"},
		{fmt.Sprint(l.IsRevoked("master/0"), l.IsRevoked("worker/1")), "true true"},
		{fmt.Sprint(l.NextUnit, l.NextMachine), "map[master:2 worker:3] 10"},
		{fmt.Sprint(l.Version.Epoch, l.Spec.Revision), fmt.Sprint(5, newest.Spec.Revision+1)},
		{fmt.Sprint(l.Cluster, l.Founder), fmt.Sprint(Identity{"ca", 2, 1}, saved.Founder)},
		{fmt.Sprint(l.Spec.Payload, l.Spec.Pool("worker").Labels), "latermap[a:b]"},
		{fmt.Sprint(l.Rollout.Turns, l.Fences, notes), "[] [] []"},
		{fmt.Sprint(l.Operators), fmt.Sprint([]Key{public("operator"), public("heir")})},
		{fmt.Sprint(newest), untouched},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s; want %s", c[0], c[1])
		}
	}
}

func TestRestoreTakesTheDatasLedgerIfNoSurvivorHasIt(t *testing.T) {
	stale := foundedLedger(t)
	saved, err := stale.Revoke("worker/1")
	check(t, err)
	l, _, err := stale.Restore(restorationOf(saved))
	if check(t, err); !l.IsRevoked("worker/1") {
		t.Error("worker/1 is back")
	}
}

func TestRestoreRefuses(t *testing.T) {
	l := foundedLedger(t)
	for want, edit := range map[string]func(*Restoration){
		"another cluster":      func(r *Restoration) { r.Saved.Cluster.CAHash = "other" },
		"no master would stay": func(r *Restoration) { r.Admit = nil },
		"given out before":     func(r *Restoration) { r.Admit[0].Unit = "master/0" },
		"key of a removed":     func(r *Restoration) { r.Admit[0].Key = public("master/0") },
	} {
		r := restorationOf(l)
		edit(&r)
		_, _, err := l.Restore(r)
		wantFault(t, err, want)
	}
}

func TestRestoreNamesNoSecretThatIsLost(t *testing.T) {
	old, between, last := spec.RefOf("old"), spec.RefOf("between"), spec.RefOf("last")
	withKey := func(l Ledger, key spec.SecretRef) Ledger {
		return withOptions(t, l, "master", spec.Options{catalog.OptCephMonitors: "192.0.2.1", catalog.OptCephKey: string(key)})
	}
	bare := foundedLedger(t)
	saved := withKey(bare, old)
	newest, err := withKey(withKey(saved, between), last).Connect(&Storage{Controller: CephUser{Key: last}, Node: CephUser{Key: last}})
	check(t, err)
	for want, r := range map[spec.SecretRef]Restoration{old: restorationOf(saved, old), "": restorationOf(bare), last: restorationOf(saved, last)} {
		l, notes, err := newest.Restore(r)
		check(t, err)
		if l.Spec.Ceph().Key != want || (notes == nil) != (want == last) || slices.ContainsFunc(l.SecretRefs(), func(ref spec.SecretRef) bool { return !r.Holds(ref) }) {
			t.Errorf("holding %q: the key is %q, the secrets are %v, and the notes %q", want, l.Spec.Ceph().Key, l.SecretRefs(), notes)
		}
		if fenced := len(l.Fences) == 1 && l.Fences[0].Unit == "master/0"; fenced != (l.Storage != nil) || fenced != (want == last) {
			t.Errorf("holding %q: Ceph is %v, with fences %v", want, l.Storage, l.Fences)
		}
	}
}

func TestRestoreLeavesOutOptionsThatBrokeAMaster(t *testing.T) {
	saved := foundedLedger(t)
	newest := withOptions(t, saved, "master", spec.Options{catalog.OptExtraSANs: "bad.example.com"})
	newest.Rollout.Halt = Halt{Revision: newest.Spec.Revision, Unit: "master/0", Cause: "it broke"}
	l, notes, err := newest.Restore(restorationOf(saved))
	if check(t, err); len(l.Spec.Cluster().ExtraSANs) > 0 || len(notes) != 1 {
		t.Errorf("the names are %v, and the notes %q", l.Spec.Cluster().ExtraSANs, notes)
	}
}

func TestRestoreKeepsAHaltOnASurvivor(t *testing.T) {
	saved := foundedLedger(t)
	for unit, want := range map[Unit]bool{"worker/0": true, "master/0": false} {
		newest := saved
		newest.Rollout.Halt = Halt{Revision: newest.Spec.Revision, Unit: unit, Cause: "it broke"}
		l, _, err := newest.Restore(restorationOf(saved))
		check(t, err)
		if _, halted := l.Halted(); halted != want {
			t.Errorf("after a halt on %s, halted is %v", unit, halted)
		}
	}
}

func TestAModelKeepsAnOperator(t *testing.T) {
	first, second := public("operator"), public("second")
	l := foundedLedger(t)
	_, err := l.ChangeOperators(OperatorChange{Remove: first})
	wantFault(t, err, "the last operator")
	_, err = l.ChangeOperators(OperatorChange{Add: public("worker/0")})
	wantFault(t, err, "the key of worker/0")
	next := l
	for _, c := range []OperatorChange{{Add: second}, {Add: second}, {Remove: first}} {
		next, err = next.ChangeOperators(c)
		check(t, err)
	}
	if !slices.Equal(next.Operators, []Key{second}) || next.Version.Revision != l.Version.Revision+2 || next.Spec.Revision != l.Spec.Revision {
		t.Errorf("operators %v at %v", next.Operators, next.Version)
	}
	l.Juju = true
	_, err = l.ChangeOperators(OperatorChange{Add: second})
	wantFault(t, err, "operated by Juju")
}

func TestRestoreLeavesOutOptionsThatALostMasterWasTrying(t *testing.T) {
	saved := withOptions(t, foundedLedger(t), "master", spec.Options{catalog.OptEtcdArgs: "max-request-bytes=8"})
	saved.Rollout.Put(Turn{Unit: "master/0", Step: Step{To: Setup{Revision: saved.Spec.Revision}}})
	l, notes, err := saved.Restore(restorationOf(saved))
	check(t, err)
	if flags := l.Spec.Applications["master"].Options[catalog.OptEtcdArgs]; flags != "" || !strings.Contains(fmt.Sprint(notes), "last good options") {
		t.Errorf("the new master gets the flags %q, with the notes %q", flags, notes)
	}
}

func TestRestoreKeepsTheExtraManifestsWhenOtherOptionsGoBack(t *testing.T) {
	saved := withOptions(t, foundedLedger(t), "master", spec.Options{catalog.OptEtcdArgs: "max-request-bytes=8"})
	const manifests = "sha256:0123"
	saved.Spec.Applications["master"].Options[catalog.OptExtraManifests] = manifests
	saved.Rollout.Put(Turn{Unit: "master/0", Step: Step{To: Setup{Revision: saved.Spec.Revision}}})
	good, changed := saved.lastGoodMaster()
	if good.Options[catalog.OptExtraManifests] != manifests || !slices.Equal(changed, []string{catalog.OptEtcdArgs}) {
		t.Errorf("the options %q go back, to %v", changed, good.Options)
	}
}
