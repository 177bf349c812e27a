package membership

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"coven/master-agent/internal/etcd"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/test/sample"
)

var now = time.Unix(2e9, 0)

func memberOf(unit ledger.Unit, learner bool) etcd.Member {
	return etcd.Member{ID: uint64(unit.Number() + 1), Address: sample.Enrol(unit).Address, Learner: learner}
}

func TestNext(t *testing.T) {
	alive := sample.LedgerOf(t, "10.1.0.0/16", "master/0", "master/1", "master/2")
	alive.Cluster.EtcdID = 7
	self := sample.Grant(t, alive, "master/1")
	leaving := sample.Apply(t, alive, sample.Depart(false, self.Unit))
	gone := sample.Revoke(t, leaving, self.Unit)
	otherLeaving := sample.Apply(t, alive, sample.Depart(true, "master/2"))
	first, own := memberOf("master/0", false), memberOf(self.Unit, false)
	quorum := func(members ...etcd.Member) *etcd.Quorum { return &etcd.Quorum{Members: members} }
	failure := errors.New("it made no progress")
	for name, c := range map[string]struct {
		ledger ledger.Ledger
		seen   Observed
		want   Action
		reason string
		former bool
	}{
		"a new master":                    {alive, Observed{Others: quorum(first)}, Join, "", false},
		"no data and no quorum":           {alive, Observed{}, Wait, "none answers with a quorum", false},
		"its data is lost":                {alive, Observed{Others: quorum(first, own)}, Join, "", true},
		"another is joining":              {alive, Observed{Others: quorum(first, memberOf("master/2", true))}, Wait, "master/2 is joining", false},
		"a departing master's learner":    {otherLeaving, Observed{Others: quorum(first, memberOf("master/2", true))}, DropLearner, "waiting to join", true},
		"a departing master's vote":       {otherLeaving, Observed{Others: quorum(first, memberOf("master/2", false))}, Join, "", false},
		"a learner that is not known yet": {alive, Observed{Others: quorum(first, memberOf("master/3", true))}, Wait, "is joining", false},
		"the first API server is not up":  {alive, Observed{Others: quorum(first), FirstAPIStarting: true}, Wait, "first API server", false},
		"a join has just failed":          {alive, Observed{Others: quorum(first), Failure: failure, Failed: now}, Wait, "no progress", false},
		"a join failed long ago":          {alive, Observed{Others: quorum(first), Failure: failure, Failed: now.Add(-joinPause)}, Join, "", false},
		"leaving, with no data":           {leaving, Observed{Others: quorum(first)}, Wait, "leaving", false},
		"removed during the pass":         {gone, Observed{Others: quorum(first)}, Wait, "leaving", false},
		"a learner":                       {alive, Observed{HasData: true, Own: &etcd.Status{Cluster: 7, Leader: 1, Learner: true}}, AskPromotion, "", false},
		"a voter":                         {alive, Observed{HasData: true, Own: &etcd.Status{Cluster: 7, Leader: 1}}, Serve, "", false},
		"another cluster's data":          {alive, Observed{HasData: true, Own: &etcd.Status{Cluster: 8, Leader: 1}}, Wait, "not this model's", false},
		"running with no leader":          {alive, Observed{HasData: true, Own: &etcd.Status{Cluster: 7}}, Wait, "no quorum", false},
		"silent, and still listed":        {alive, Observed{HasData: true, Others: quorum(first, own)}, AwaitStart, "", false},
		"silent, and no quorum to ask":    {alive, Observed{HasData: true}, AwaitStart, "", false},
		"defragmenting":                   {alive, Observed{HasData: true, Defragmenting: true}, Wait, "defragmenting", false},
		"dropped by etcd":                 {alive, Observed{HasData: true, Others: quorum(first)}, DropData, "", false},
		"dropped, since it is leaving":    {leaving, Observed{HasData: true, Others: quorum(first)}, Wait, "leaving", false},
		"dropped, since it has no grant":  {gone, Observed{HasData: true, Others: quorum(first)}, Wait, "leaving", false},
	} {
		got := Next(c.ledger, self, c.seen, now)
		if got.Action != c.want || (got.Former != nil) != c.former || (got.Reason != nil) != (c.reason != "") || got.Reason != nil && !strings.Contains(got.Reason.Error(), c.reason) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestCheckLoss(t *testing.T) {
	l := sample.LedgerOf(t, "10.1.0.0/16", "master/0", "master/1", "master/2", "master/3", "master/4")
	// Each letter is a voter, up or down. Those in capitals are to be lost.
	for voters, refusal := range map[string]string{
		"Uu":    "",
		"Uuu":   "",
		"UUu":   "",
		"Duu":   "",
		"Uuud":  "",
		"UDuu":  "",
		"U":     "data would be lost",
		"UU":    "data would be lost",
		"Uud":   "1 of the 2 members that stay would be down: master/2;",
		"Uuudd": "2 of the 4 members that stay would be down: master/3, master/4;",
	} {
		var all []etcd.Voter
		var lost []netip.Addr
		for i, letter := range voters {
			m := memberOf(ledger.NewUnit("master", i), false)
			all = append(all, etcd.Voter{Member: m, Healthy: letter == 'u' || letter == 'U'})
			if letter == 'U' || letter == 'D' {
				lost = append(lost, m.Address)
			}
		}
		err := checkLoss(l, all, lost)
		if (err != nil) != (refusal != "") || err != nil && !strings.Contains(err.Error(), refusal) {
			t.Errorf("%s gives %v, want %q", voters, err, refusal)
		}
	}
}

func TestALearnerIsDroppedOnlyWhenItStalls(t *testing.T) {
	learner := memberOf("master/1", true)
	copying := relation.Status{State: relation.Maintenance, Phase: JoinPhase}
	old := Learner{learner, now.Add(-learnerTimeout - time.Second)}
	for name, c := range map[string]struct {
		member        etcd.Member
		status        relation.Status
		last          Learner
		lost, stalled bool
	}{
		"first seen":         {member: learner},
		"promoted":           {member: memberOf("master/1", false), last: old},
		"idle for too long":  {member: learner, last: old, stalled: true},
		"still copying":      {member: learner, last: old, status: copying},
		"died while copying": {member: learner, last: old, status: copying, lost: true, stalled: true},
		"a new learner":      {member: memberOf("master/0", true), last: old},
	} {
		v := relation.View{Ledger: sample.Ledger(t), Records: map[ledger.Unit]relation.Record{"master/1": {Status: c.status}}}
		if _, stalled := WatchLearner(v, etcd.Members{c.member}, func(ledger.Unit) bool { return c.lost }, c.last, now); stalled != c.stalled {
			t.Errorf("%s: stalled is %v", name, stalled)
		}
	}
}

func TestWhoMayLeaveEtcd(t *testing.T) {
	l := sample.LedgerOf(t, "10.1.0.0/16", "master/0", "master/1", "master/2")
	// master/0 leads etcd, and master/2 is down.
	voters := []etcd.Voter{{Member: memberOf("master/0", false), Healthy: true, Leads: true}, {Member: memberOf("master/1", false), Healthy: true}, {Member: memberOf("master/2", false)}}
	for _, c := range []struct {
		departing         []ledger.Unit
		handOver          bool
		alone, asProposal bool
	}{
		{[]ledger.Unit{"master/2"}, false, true, true},
		{[]ledger.Unit{"master/1"}, false, false, false},
		{[]ledger.Unit{"master/0"}, true, false, false},
		// The two may be asked to go together, but the one that is up must wait for the other.
		{[]ledger.Unit{"master/0", "master/2"}, true, false, true},
	} {
		next := sample.Apply(t, l, sample.Depart(false, c.departing...))
		handOver, err := CheckRemoval(next, memberOf(c.departing[0], false), voters)
		if refusal := CheckDepartures(next, voters); handOver != c.handOver || (err == nil) != c.alone || (refusal == nil) != c.asProposal {
			t.Errorf("%v: hands over: %t; alone: %v; as a proposal: %v", c.departing, handOver, err, refusal)
		}
	}
}
