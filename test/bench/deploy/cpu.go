package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// profile is processor time in seconds: the host's in all, and that of the
// machines' processes which still run, by name.
type profile struct {
	busy      float64
	processes map[string]float64
}

// sample is the counters at one moment.
type sample struct {
	busy      float64
	processes map[int]procfs.ProcStat
}

// hostBusy is zero on a host without /proc, where no machine starts either.
func hostBusy() float64 {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return 0
	}
	stat, _ := fs.Stat()
	c := stat.CPUTotal
	return c.User + c.Nice + c.System + c.IRQ + c.SoftIRQ
}

// inMachines lists the processes of other PID namespaces than this one.
func inMachines() (found []procfs.Proc) {
	own, _ := os.Readlink("/proc/self/ns/pid")
	// Processes end as they are read, and those are left out.
	all, _ := procfs.AllProcs()
	for _, p := range all {
		if ns, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/pid", p.PID)); err == nil && ns != own {
			found = append(found, p)
		}
	}
	return found
}

func sampleCPU() sample {
	s := sample{hostBusy(), map[int]procfs.ProcStat{}}
	for _, p := range inMachines() {
		if stat, err := p.Stat(); err == nil {
			s.processes[p.PID] = stat
		}
	}
	return s
}

func (s sample) since(before sample) profile {
	p := profile{s.busy - before.busy, map[string]float64{}}
	for pid, stat := range s.processes {
		p.processes[stat.Comm] += stat.CPUTime() - before.processes[pid].CPUTime()
	}
	return p
}

// quiet flushes the disk and waits, for ten seconds at most, until the host is mostly idle.
func quiet(ctx context.Context) {
	unix.Sync()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	const period = 500 * time.Millisecond
	for ctx.Err() == nil {
		before := hostBusy()
		if time.Sleep(period); hostBusy()-before < period.Seconds()/2 {
			return
		}
	}
}

func hardware() string {
	name := runtime.GOARCH
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if info, err := fs.CPUInfo(); err == nil && len(info) > 0 {
			name = strings.TrimSpace(info[0].ModelName + " " + name)
		}
	}
	return fmt.Sprintf("%d cores (%s)", runtime.NumCPU(), name)
}
