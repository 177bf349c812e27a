package gossip

import (
	"fmt"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"
)

// cpu is what the process has used. No clock inside the simulation shows it.
func cpu(t *testing.T) time.Duration {
	var u syscall.Rusage
	check(t, syscall.Getrusage(syscall.RUSAGE_SELF, &u))
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}

// live is the memory in use after a collection: heap and stacks.
func live() float64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc + m.StackInuse)
}

// cost is one unit's share of what the pool spent.
type cost struct {
	bytes     float64
	cpu, over time.Duration
}

func (c *cluster) meter(work func()) cost {
	start, used, sent := time.Now(), cpu(c.t), c.net.bytes.Load()
	work()
	n := len(c.units)
	return cost{float64(c.net.bytes.Load()-sent) / float64(n), (cpu(c.t) - used) / time.Duration(n), time.Since(start)}
}

func (c cost) each(of int) string {
	return fmt.Sprintf("%.0f kB, %.1f ms", c.bytes/1000/float64(of), 1000*c.cpu.Seconds()/float64(of))
}

func (c cost) rate() string {
	return fmt.Sprintf("%.1f kB/s, %.2f%%", c.bytes/1000/c.over.Seconds(), 100*c.cpu.Seconds()/c.over.Seconds())
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.2f s", d.Seconds()) }

func medianAndWorst(times []time.Duration) string {
	slices.Sort(times)
	return seconds(times[len(times)/2]) + ", " + seconds(times[len(times)-1])
}
