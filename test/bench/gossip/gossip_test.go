// Package gossip measures shared/gossip and shared/relation, with many units in
// one process on a simulated network.
//
// Times are by testing/synctest's virtual clock, which moves only when every unit
// waits. They hold delays, losses and the protocol's intervals, and no computing.
// CPU is the process's own, simulator included, divided among the units.
//
// With no flags it runs ten units, as a test that they agree after each step.
package gossip

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"text/tabwriter"
	"time"
)

var (
	sizes = flag.String("units", "10", "the sizes of the pools, with commas between")
	seed  = flag.Uint64("seed", 1, "seeds delays, losses and who changes; memberlist's choice of peers takes no seed")
)

const (
	recordChanges, ledgerChanges = 5, 3
	// idleTime is one period of the exchange of digests at 1,000 units.
	idleTime = 30 * time.Second
	// Churn is so many changes of records, at this interval.
	churnChanges, churnInterval = 50, 100 * time.Millisecond
	// memberlist forgets a unit that is 30 s dead when it has probed all others,
	// one a second. Only in a small pool is that short enough to simulate.
	cutTime   = 4 * time.Minute
	smallPool = 100
)

func TestScale(t *testing.T) {
	var names []string
	rows := map[string][]string{}
	for size := range strings.SplitSeq(*sizes, ",") {
		n, err := strconv.Atoi(size)
		if err != nil || n <= masters {
			t.Fatalf("-units has %q; give numbers over %d", size, masters)
		}
		t.Run(size, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				run(t, n, func(name, figure string) {
					t.Logf("%s: %s (after %.0f s of CPU)", name, figure, cpu(t).Seconds())
					if rows[name] == nil {
						names = append(names, name)
					}
					rows[name] = append(rows[name], figure)
				})
			})
		})
	}
	if t.Failed() {
		return
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	for _, name := range names {
		fmt.Fprintf(table, "%s\t%s\n", name, strings.Join(rows[name], "\t"))
	}
	check(t, table.Flush())
	fmt.Println("Times are by the virtual clock. Bytes sent, real CPU and memory are for each unit.")
}

func run(t *testing.T, size int, report func(name, figure string)) {
	c := &cluster{model: newModel(t, size), net: newNetwork(*seed), units: make([]unit, size)}
	defer c.stop()
	report("units", strconv.Itoa(size))
	report("bytes: worker's record, master's, ledger", fmt.Sprintf("%d, %d, %d", len(c.newest.Records[size-1]), len(c.newest.Records[0]), len(c.newest.Ledger)))

	// Loading a store for each unit would check size² signatures, so the units start
	// from clones of one. What the clones share is counted for each of them.
	empty, used := live(), cpu(t)
	loaded := c.load()
	report("loading the store: CPU", fmt.Sprintf("%.0f ms", 1000*(cpu(t)-used).Seconds()))
	base := live()
	memory := func() string {
		defer runtime.KeepAlive(loaded)
		return fmt.Sprintf("%.1f MiB", (base-empty+(live()-base)/float64(size))/(1<<20))
	}

	// Halves that never met are what a partition leaves, once memberlist has forgotten.
	c.form(loaded)
	report("halves that never met merge: records, and members too", c.merge())

	report("idle: sent, CPU", c.meter(func() { time.Sleep(idleTime) }).rate())
	report("idle: memory", memory())

	changes := func(name string, count int, change func()) {
		var times []time.Duration
		spent := c.meter(func() {
			for range count {
				change()
				times = append(times, c.spread())
				c.settle()
			}
		})
		c.verify()
		report(name+" reaches all: median, worst", medianAndWorst(times))
		report(name+": sent, CPU", spent.each(count))
	}
	changes("a worker's record", recordChanges, func() { c.publish(c.anyWorker()) })
	changes("a master's record", recordChanges, func() { c.publish(c.anyMaster()) })

	var agreed time.Duration
	var held string
	churn := c.meter(func() {
		for range churnChanges {
			time.Sleep(churnInterval)
			c.publish(c.net.pick(size))
		}
		held, agreed = memory(), c.spread()
		c.settle()
	})
	// Under churn that goes on, what follows the last change falls within the same time.
	churn.over = churnChanges * churnInterval
	report("churn: sent, CPU", churn.rate())
	report("churn: memory", held)
	report("churn: all agree after", seconds(agreed))

	changes("a ledger", ledgerChanges, c.commit)
	report("a restarted unit's record reaches all", seconds(c.restart(c.anyWorker())))

	// All of a large pool would take size² signature checks.
	c.settle()
	for i := range min(size, smallPool) {
		c.publish(i)
	}
	report(fmt.Sprintf("up to %d units publish at once: all agree after", smallPool), seconds(c.spread()))

	merged := "not run"
	if size <= smallPool {
		c.net.cut.Store(true)
		time.Sleep(cutTime)
		merged = c.merge()
	}
	report("halves merge after a cut: records, and members too", merged)
}

// merge has both sides of the cut change records and one the ledger, and ends the cut. It tells when
// the last unit has all records, and when it also sees all units.
func (c *cluster) merge() string {
	c.awaitMembers()
	for i := range 10 {
		c.publish((masters + i) % len(c.units))
	}
	c.commit()
	time.Sleep(time.Second)
	c.settle()
	if !c.units[0].store.Behind(c.news) || !c.units[1].store.Behind(c.news) {
		c.t.Fatal("news has crossed the cut")
	}
	c.net.cut.Store(false)
	start := time.Now()
	figure := seconds(c.spread())
	c.awaitMembers()
	figure += ", " + seconds(time.Since(start))
	c.flush()
	c.settle()
	c.verify()
	return figure
}

// restart has a unit's agent come back, find its peers, and then change its record.
func (c *cluster) restart(i int) time.Duration {
	c.units[i].stop()
	c.start(i, clone(c.units[i].store))
	c.await("is back", 50*time.Millisecond, func(other int) bool { return other != i || len(c.units[i].Reachable()) == len(c.units) })
	time.Sleep(time.Second)
	c.publish(i)
	defer c.verify()
	return c.spread()
}
