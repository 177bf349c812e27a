package rollout

import (
	"errors"
	"strings"
	"testing"
	"time"

	"coven/master-agent/internal/controlplane"
	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/kube"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/test/sample"
)

func TestTend(t *testing.T) {
	now, since := time.Unix(2e9, 0), ledger.Version{Epoch: 1, Revision: 9}
	budget := &Drained{errors.New("a budget forbids it")}
	for name, c := range map[string]struct {
		bag              relation.RolloutBag
		drainBy          time.Time
		drained          *Drained
		replaced, halted bool
		want             Action
		halt             string
	}{
		"the node is trying":                   {want: Wait},
		"it has ended an earlier turn":         {bag: relation.RolloutBag{Ended: ledger.Version{Epoch: 1, Revision: 3}}, want: Wait},
		"it is trying a replaced spec":         {replaced: true, want: Wait},
		"it is trying, and another halted":     {halted: true, want: Wait},
		"it is healthy":                        {bag: relation.RolloutBag{Ended: since}, want: End},
		"it went back":                         {bag: relation.RolloutBag{Ended: since, Failure: "a bad flag"}, want: End, halt: "since a bad flag"},
		"it went back from a replaced spec":    {bag: relation.RolloutBag{Ended: since, Failure: "a bad flag"}, replaced: true, want: End},
		"it is to be drained":                  {drainBy: now, want: Drain},
		"the spec is replaced in the drain":    {drainBy: now, replaced: true, want: End},
		"the rollout halts during the drain":   {drainBy: now, halted: true, want: End},
		"it is drained":                        {drainBy: now.Add(-time.Hour), drained: &Drained{}, want: Proceed},
		"a budget holds the drain up":          {drainBy: now, drained: budget, want: Wait},
		"a budget has held it up for too long": {drainBy: now.Add(-time.Second), drained: budget, want: End, halt: "a budget forbids it"},
		"the drain would lose data":            {drainBy: now, drained: &Drained{kube.ErrWouldLose}, want: End, halt: "in the pause action"},
	} {
		v := relation.View{Ledger: sample.Ledger(t), Records: map[ledger.Unit]relation.Record{"worker/0": {Rollout: &c.bag}}}
		turn := ledger.Turn{Unit: "worker/0", Since: since, DrainBy: c.drainBy, Step: ledger.Step{To: ledger.SetupOf(v.Spec)}}
		if c.replaced {
			v.Spec.Revision++
		}
		if c.halted {
			v.Rollout.Halt = ledger.Halt{Revision: v.Spec.Revision, Cause: "another node failed"}
		}
		if got := Tend(v, turn, c.drained, now); got.Action != c.want || (got.Halt.Cause == "") != (c.halt == "") || !strings.Contains(got.Halt.Cause, c.halt) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestCheckMasters(t *testing.T) {
	l := sample.LedgerOf(t, "10.1.0.0/16", "master/0", "master/1", "master/2", "master/3")
	l = sample.Apply(t, l, sample.Depart(false, "master/3"))
	both, server := []string{controlplane.Etcd, controlplane.APIServer}, []string{controlplane.APIServer}
	// master/0 is to go. A letter is a master that is up, down, up without its API server, or has no vote.
	for _, c := range []struct {
		masters  string
		restarts []string
		refusal  string
	}{
		{"uuu", both, ""},
		{"uud", both, "the etcd of master/2 is not healthy"},
		{"uau", both, "the API server of master/1 is not ready"},
		{"uud", server, "the API server of master/2 is not ready"},
		{"uud", []string{"kubelet"}, ""},
		{"dud", both, ""},
		{"aau", both, ""},
		{"-ud", both, "the etcd of master/2 is not healthy"},
		{"uuuu", both, "master/3 is leaving"},
	} {
		var masters []MasterHealth
		for i, letter := range c.masters {
			if letter != '-' {
				masters = append(masters, MasterHealth{etcd.Voter{Member: etcd.MemberOf(l.Grants[i]), Healthy: letter != 'd'}, letter == 'u'})
			}
		}
		err := CheckMasters(l, l.Grants[0], ledger.Step{Restarts: c.restarts}, masters)
		if (err != nil) != (c.refusal != "") || err != nil && err.Error() != c.refusal {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
