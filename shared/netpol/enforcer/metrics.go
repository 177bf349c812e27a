package enforcer

import (
	"github.com/google/nftables"
	"github.com/prometheus/client_golang/prometheus"

	"coven/shared/netpol"
)

var deniedMetric = prometheus.NewDesc("coven_network_policy_denied_packets_total",
	"Packets that the node dropped for a NetworkPolicy.", []string{"direction"}, nil)

// Metrics exports the table's counters, straight from the kernel. A node without the table has none.
type Metrics struct{}

// Describe implements prometheus.Collector.
func (Metrics) Describe(out chan<- *prometheus.Desc) { out <- deniedMetric }

// Collect implements prometheus.Collector.
func (Metrics) Collect(out chan<- prometheus.Metric) {
	for _, d := range netpol.Directions {
		object, _ := new(nftables.Conn).GetObject(&nftables.CounterObj{Table: netlinkTable, Name: netpol.Counter(d)})
		if counter, found := object.(*nftables.CounterObj); found {
			out <- prometheus.MustNewConstMetric(deniedMetric, prometheus.CounterValue, float64(counter.Packets), string(d))
		}
	}
}
