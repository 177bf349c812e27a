//go:build cluster

package chaos

import (
	"flag"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	h "coven/test/harness"
)

var (
	steps = flag.Int("steps", 100, "how many steps to take")
	seed  = flag.Uint64("seed", 1, "what picks the steps")
)

func TestMain(m *testing.M) { h.Main(m) }

func TestChaos(t *testing.T) {
	m := h.Deploy(t, h.Bundle("ha"))
	cluster, secrets := m.Etcd(t, "master/0").Header.Cluster, m.Secrets(t, "master/0")
	w := m.StartWriter(t, 200*time.Millisecond)
	p := newPlan(*seed)
	tallies, began := map[string]*tally{}, time.Now()

	take := func(number int, s step) {
		start := time.Now()
		m.Run(t, s.args...)
		if s.verb == heal {
			awaitActive(t, m, s.unit)
		}
		took, period := time.Since(start), w.Lap(t)
		for _, unit := range p.units("master", up, isolated) {
			h.Equal(t, "the cluster of "+unit, m.Etcd(t, unit).Header.Cluster, cluster)
			h.Equal(t, "the secrets of "+unit, m.Secrets(t, unit), secrets)
		}
		var members []string
		for _, unit := range p.units("master", up, isolated, killed) {
			members = append(members, h.Node(unit))
		}
		slices.Sort(members)
		h.Equal(t, "members", m.Etcd(t, p.units("master", up)[0]).Names(), strings.Join(members, " "))
		t.Logf("step %d: %s: %.0f s, %s", number, strings.Join(s.args, " "), took.Seconds(), period)
		if tallies[s.kind()] == nil {
			tallies[s.kind()] = &tally{}
		}
		tallies[s.kind()].add(took, period)
	}
	for i := range *steps {
		take(i+1, p.next())
	}
	for i, unit := range append(p.units("master", isolated, killed), p.units("worker", isolated, killed)...) {
		take(*steps+i+1, p.heal(unit))
	}
	m.Settle(t)
	m.Run(t, "run", "e2e/0", "test")

	t.Logf("seed %d: %d steps in %s; no acknowledged write was lost, and the e2e action passed", *seed, *steps, time.Since(began).Round(time.Second))
	t.Log("| Step | Times | Median time | Writes acknowledged | Writes failed | Longest gap |")
	for _, kind := range slices.Sorted(maps.Keys(tallies)) {
		y := tallies[kind]
		slices.Sort(y.took)
		t.Logf("| %s | %d | %.0f s | %d | %d | %.1f s |", kind, len(y.took), y.took[len(y.took)/2].Seconds(), y.Acked, y.Failed, y.Gap.Seconds())
	}
}

// awaitActive goes by the unit's own word, since gossip may still have its last from before the fault.
func awaitActive(t *testing.T, m *h.Model, unit string) {
	t.Helper()
	app, _, _ := strings.Cut(unit, "/")
	h.Eventually(t, func() error { return m.TrySh(unit, app+"-agent phase node-ready").Err() })
	if app == "master" {
		h.Eventually(t, func() error { return m.TrySh(unit, "curl -fsSk -m 3 https://127.0.0.1:6443/readyz").Err() })
	}
	m.AwaitMessage(t, unit, "idle active")
}

type tally struct {
	h.Period
	took []time.Duration
}

func (y *tally) add(took time.Duration, p h.Period) {
	y.took, y.Acked, y.Failed, y.Gap = append(y.took, took), y.Acked+p.Acked, y.Failed+p.Failed, max(y.Gap, p.Gap)
}
