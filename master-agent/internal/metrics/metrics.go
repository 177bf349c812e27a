// Package metrics exports what a master knows of etcd, rollouts, backups and Ceph.
// A scrape calls no server: it reads the view, and what the last passes have seen.
package metrics

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"coven/master-agent/internal/recovery"
	"coven/master-agent/internal/upkeep"
	"coven/shared/agent"
	"coven/shared/relation"
	"coven/shared/storage"
)

// A reading that no pass has repeated for this long, or for three of the agent's intervals, is no longer exported.
const staleAfter = 2 * time.Minute

// Collector is a master's prometheus.Collector.
type Collector struct {
	Settings  *agent.Settings
	View      func() relation.View
	Leading   func() bool
	Snapshots func() recovery.SnapshotTimes
	Now       func() time.Time

	etcd atomic.Pointer[reading[upkeep.Usage]]
	ceph atomic.Pointer[reading[cephAnswer]]
}

type reading[T any] struct {
	value T
	at    time.Time
}

// since returns the value if it was read after a time, and else nil.
func (r *reading[T]) since(t time.Time) *T {
	if r == nil || r.at.Before(t) {
		return nil
	}
	return &r.value
}

// ObserveEtcd keeps the size of this master's member.
func (c *Collector) ObserveEtcd(u upkeep.Usage) { c.etcd.Store(&reading[upkeep.Usage]{u, c.Now()}) }

// ObserveCeph keeps the outcome of a probe of Ceph.
func (c *Collector) ObserveCeph(p storage.Probe, err error) {
	c.ceph.Store(&reading[cephAnswer]{cephAnswer{Probe: p, up: err == nil}, c.Now()})
}

// Describe sends nothing, since the set of metrics changes with the options. The registry allows that.
func (*Collector) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	oldest := c.Now().Add(-max(staleAfter, 3*c.Settings.Interval))
	known := facts{view: c.View(), leading: c.Leading(), snapshots: c.Snapshots(), etcd: c.etcd.Load().since(oldest), ceph: c.ceph.Load().since(oldest)}
	for _, g := range gauges(known) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(g.name, g.help, nil, nil), prometheus.GaugeValue, g.value)
	}
}
