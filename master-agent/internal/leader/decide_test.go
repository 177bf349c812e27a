package leader

import (
	"testing"
	"time"

	"coven/master-agent/internal/addons"
	"coven/master-agent/internal/etcd"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/test/sample"
)

func TestMayLead(t *testing.T) {
	now := time.Unix(2e9, 0)
	faulty := func(phase string, since time.Duration) relation.Record {
		return relation.Record{Status: relation.Status{State: relation.Error, Phase: phase, Since: now.Add(-since)}}
	}
	active, broken := relation.Record{Status: relation.Status{State: relation.Active}}, faulty("kubelet-start/service", time.Hour)
	for name, c := range map[string]struct {
		own, other                  relation.Record
		departs, noData, lost, want bool
	}{
		"healthy":                         {own: active, other: active, want: true},
		"departing":                       {own: active, other: active, departs: true},
		"without the cluster's data":      {own: active, other: active, noData: true},
		"a new fault":                     {own: faulty("kubelet-start/service", time.Second), other: active, want: true},
		"a lasting fault":                 {own: broken, other: active},
		"a fault of the whole cluster":    {own: faulty(addons.DNSPhase, time.Hour), other: active, want: true},
		"an optional add-on's fault":      {own: faulty(addons.OptionalPhase, time.Hour), other: active, want: true},
		"the other master is no better":   {own: broken, other: broken, want: true},
		"the healthy master is not heard": {own: broken, other: active, lost: true, want: true},
	} {
		v := relation.View{Ledger: sample.Ledger(t), Records: map[ledger.Unit]relation.Record{"master/0": c.own, "master/1": c.other}}
		v.Cluster.EtcdID = 7
		data := etcd.Data{Present: true, Cluster: 7}
		if c.departs {
			v.Ledger = sample.Apply(t, v.Ledger, sample.Depart(false, "master/0"))
		}
		if c.noData {
			data = etcd.Data{}
		}
		if got := MayLead(v, "master/0", data, func(ledger.Unit) bool { return c.lost }, now); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
