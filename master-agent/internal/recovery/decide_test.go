package recovery

import (
	"slices"
	"strings"
	"testing"

	"coven/master-agent/internal/etcd"
	"coven/shared/backup"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/test/sample"
)

func TestDecide(t *testing.T) {
	l := sample.LedgerOf(t, "10.1.0.0/16", "master/0", "master/1", "master/2", "worker/0")
	l.Cluster.EtcdID = 7
	// A letter is a master: up, up with later writes, dead, or with an etcd that has outlived its agent.
	observe := func(masters string, quorum bool) Observed {
		o := Observed{Survivors: backup.Survivors{Newest: l}, Members: map[ledger.Unit]etcd.Status{}, Quorum: quorum, Data: etcd.Data{Present: true, Cluster: 7}}
		for i, letter := range masters {
			if letter == 'u' || letter == 'l' {
				o.Survivors.Answering = append(o.Survivors.Answering, l.Grants[i])
			}
			if letter != 'd' {
				o.Members[l.Grants[i].Unit] = etcd.Status{Committed: uint64(strings.Count(string(letter), "l"))}
			}
		}
		return o
	}
	wiped := observe("udd", false)
	wiped.Data = etcd.Data{}
	led := observe("uuu", false)
	led.Members["master/1"] = etcd.Status{Cluster: 7, Leader: 1}
	others := []ledger.Unit{"master/1", "master/2"}
	for name, c := range map[string]struct {
		request Request
		seen    Observed
		lost    []ledger.Unit
		refusal string
	}{
		"etcd works":                      {Request{Kind: FromSaved}, observe("uuu", true), nil, "add force=true"},
		"etcd works, with force":          {Request{Kind: FromSaved, Force: true}, observe("uuu", true), nil, ""},
		"no quorum":                       {Request{Kind: FromSaved, Lost: others}, observe("udd", false), others, ""},
		"silent masters are not named":    {Request{Kind: FromSaved, Force: true, Lost: others[:1]}, observe("udd", false), nil, "lost=master/1,master/2"},
		"a named master answers":          {Request{Kind: FromSaved, Lost: others}, observe("uud", false), nil, "master/1 is not lost"},
		"a named master's etcd runs":      {Request{Kind: FromSaved, Lost: others}, observe("ued", false), nil, "etcd of master/1 still runs"},
		"a worker is named":               {Request{Kind: FromSaved, Lost: []ledger.Unit{"worker/0"}}, observe("uuu", false), nil, "is no master"},
		"an unknown unit is named":        {Request{Kind: FromSaved, Lost: []ledger.Unit{"master/9"}}, observe("uuu", false), nil, "has no unit"},
		"recover":                         {Request{Kind: FromOwnData, Lost: others}, observe("udd", false), others, ""},
		"nothing to recover":              {Request{Kind: FromOwnData, Force: true}, observe("uuu", true), nil, "has its quorum"},
		"a member has a leader":           {Request{Kind: FromOwnData}, led, nil, "has its quorum"},
		"recover with no data":            {Request{Kind: FromOwnData, Lost: others}, wiped, nil, "lacks the cluster's data"},
		"another has later writes":        {Request{Kind: FromOwnData, Lost: others[1:]}, observe("uld", false), nil, "master/1 holds later writes"},
		"all are lost":                    {Request{Kind: OnNewMachine, Lost: []ledger.Unit{"worker/0"}}, observe("ddd", false), []ledger.Unit{"worker/0", "master/0", "master/1", "master/2"}, ""},
		"a new machine, and one answers":  {Request{Kind: OnNewMachine}, observe("ddu", false), nil, "master/2 still answers"},
		"a new machine, and an etcd runs": {Request{Kind: OnNewMachine}, observe("ded", false), nil, "etcd of master/1 still runs"},
	} {
		c.request.Self = "master/0"
		lost, err := Decide(c.request, c.seen)
		if !slices.Equal(lost, c.lost) || (err != nil) != (c.refusal != "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: got %v, %v", name, lost, err)
		}
	}
}

func founded(t *testing.T, l ledger.Ledger) ledger.Ledger {
	l, err := ledger.Found(l, ledger.Identity{ID: "ca", EtcdID: 1})
	sample.Check(t, err)
	return l
}

func TestARestoreOnADepartingMaster(t *testing.T) {
	l := sample.Apply(t, founded(t, sample.Ledger(t)), sample.Depart(false, "master/0"))
	r := ledger.Restoration{Saved: l, Self: "master/0", EtcdID: 2}
	_, _, err := NextLedger(l, r)
	sample.WantFault(t, err, "no master that stays")

	r.Lost = []ledger.Unit{"master/1"}
	next, notes, err := NextLedger(l, r)
	if err != nil || !next.IsAlive("master/0") || len(notes) != 1 || l.IsAlive("master/0") {
		t.Errorf("on the last master: got %+v, %q, %v", next.Masters(), notes, err)
	}
	l.Juju = true
	_, _, err = NextLedger(l, r)
	sample.WantFault(t, err, "no master would stay")
}

func TestAMasterWithNoGoodSetupGetsNoUntriedOptions(t *testing.T) {
	saved := founded(t, sample.Ledger(t))
	options := saved.Spec.Applications["master"].Complete().Options
	options[catalog.OptEtcdArgs] = "snapshot-count=5"
	l := sample.Apply(t, saved, sample.Configure("master", catalog.Master, options))
	for neverHealthy, want := range map[bool]string{false: "snapshot-count=5", true: saved.Spec.Applications["master"].Options[catalog.OptEtcdArgs]} {
		next, notes, err := NextLedger(l, ledger.Restoration{Saved: saved, Self: "master/0", NeverHealthy: neverHealthy, EtcdID: 2})
		if got := next.Spec.Applications["master"].Options[catalog.OptEtcdArgs]; err != nil || got != want || (notes != nil) != neverHealthy {
			t.Errorf("never healthy is %t: got %q, %q, %v", neverHealthy, got, notes, err)
		}
	}
}

func TestALostMasterIsFencedWhereCephSeesIt(t *testing.T) {
	l, lost := founded(t, sample.Ledger(t)), []ledger.Unit{"master/1"}
	l.Storage = &ledger.Storage{}
	v := relation.View{Ledger: l, Records: map[ledger.Unit]relation.Record{"master/1": {Ceph: &relation.CephBag{Address: sample.SpareAddress}}}}
	next, _, err := NextLedger(l, ledger.Restoration{Saved: l, Self: "master/0", Lost: lost, Fences: fencesFor(v, lost), Holds: func(spec.SecretRef) bool { return true }})
	if err != nil || len(next.Fences) != 1 || !slices.Contains(next.Fences[0].Addresses, sample.SpareAddress) {
		t.Errorf("got %+v, %v", next.Fences, err)
	}
}
