package removal

import (
	"testing"
	"time"

	"coven/shared/ledger"
	"coven/test/sample"
)

func TestNext(t *testing.T) {
	now := time.Unix(2e9, 0)
	base := sample.Ledger(t)
	base.Storage = &ledger.Storage{}
	leaving := sample.Apply(t, base, sample.Depart(false, "worker/0", "master/1", "e2e/0"))
	evicted := sample.Apply(t, base, sample.Depart(true, "worker/0", "master/1"))
	drained := leaving
	for _, unit := range []ledger.Unit{"worker/0", "master/1"} {
		var err error
		drained, err = ledger.FinishDrain(drained, unit)
		sample.Check(t, err)
	}
	underJuju := func(l ledger.Ledger) ledger.Ledger { l.Juju = true; return l }
	noCeph := evicted
	noCeph.Storage = nil
	volumes := func(waited time.Duration, fenced bool) Progress {
		return Progress{Drained: true, Listed: true, Attached: []string{"pv"}, Waiting: now.Add(-waited), Fenced: fenced}
	}
	for name, c := range map[string]struct {
		ledger   ledger.Ledger
		unit     ledger.Unit
		progress Progress
		want     Step
	}{
		"it stays":                           {base, "worker/0", Progress{Drained: true}, Done},
		"it has no grant":                    {sample.Revoke(t, evicted, "worker/0"), "worker/0", Progress{}, Done},
		"a leaving node":                     {leaving, "worker/0", Progress{}, Drain},
		"Juju has not asked":                 {underJuju(leaving), "worker/0", Progress{}, AwaitConsent},
		"the operator has agreed":            {underJuju(leaving), "worker/0", Progress{Consented: true}, Drain},
		"a dead node needs no yes":           {underJuju(evicted), "worker/0", Progress{}, ListVolumes},
		"it can still be called off":         {leaving, "master/1", Progress{Drained: true}, Commit},
		"a new leader drains again":          {drained, "worker/0", Progress{}, Drain},
		"a drained master":                   {drained, "master/1", Progress{Drained: true}, LeaveEtcd},
		"a dead master":                      {evicted, "master/1", Progress{}, LeaveEtcd},
		"a dead worker":                      {evicted, "worker/0", Progress{}, ListVolumes},
		"a dead worker, with no Ceph":        {noCeph, "worker/0", Progress{}, Revoke},
		"a unit that is no node":             {leaving, "e2e/0", Progress{}, Revoke},
		"no volumes":                         {drained, "worker/0", Progress{Drained: true, Listed: true}, Revoke},
		"a live node's volumes":              {drained, "worker/0", volumes(0, false), AwaitVolumes},
		"a live node is never fenced":        {drained, "worker/0", volumes(time.Hour, false), Vacate},
		"a dead node's volumes":              {evicted, "worker/0", volumes(0, false), Fence},
		"the fence comes first, even late":   {evicted, "worker/0", volumes(time.Hour, false), Fence},
		"fenced":                             {evicted, "worker/0", volumes(0, true), AwaitVolumes},
		"fenced, and Ceph has not responded": {evicted, "worker/0", volumes(time.Hour, true), Revoke},
	} {
		if got := Next(c.ledger, c.unit, c.progress, now); got != c.want {
			t.Errorf("%s: got step %d, want %d", name, got, c.want)
		}
	}
}

func TestTheDeadGoFirst(t *testing.T) {
	l := sample.Apply(t, sample.Ledger(t), sample.Depart(false, "master/1"), sample.Depart(true, "worker/1"))
	if got := Departing(l); len(got) != 2 || got[0].Unit != "worker/1" || got[1].Unit != "master/1" {
		t.Errorf("got %+v", got)
	}
}
