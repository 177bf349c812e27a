package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

const idlePeriod = 30 * time.Second

// usage is what a process has used, with the children that it has waited for.
type usage struct {
	name     string
	cpu      float64
	resident int
	written  uint64
}

// agents reads the agents and their API proxies.
func agents() (map[int]usage, error) {
	found := map[int]usage{}
	for _, p := range inMachines() {
		// A process that has ended is no agent.
		args, _ := p.CmdLine()
		if len(args) != 2 || !strings.HasSuffix(args[0], "-agent") {
			continue
		}
		stat, statErr := p.Stat()
		io, ioErr := p.IO()
		if err := errors.Join(statErr, ioErr); err != nil {
			return nil, err
		}
		children := procfs.ProcStat{UTime: uint(stat.CUTime), STime: uint(stat.CSTime)}
		found[p.PID] = usage{stat.Comm + " " + args[1], stat.CPUTime() + children.CPUTime(), stat.ResidentMemory(), io.WriteBytes}
	}
	if len(found) == 0 {
		return nil, errors.New("no agent runs")
	}
	return found, nil
}

// idle prints the worst of each kind of agent, over a period in which nothing is asked of the cluster.
func idle(ctx context.Context, title string) error {
	before, err := agents()
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(idlePeriod):
	}
	after, err := agents()
	if err != nil {
		return err
	}
	worst := map[string]usage{}
	for pid, now := range after {
		was, ran := before[pid]
		if !ran {
			return fmt.Errorf("%s restarted while idle", now.name)
		}
		w := worst[now.name]
		worst[now.name] = usage{now.name, max(w.cpu, now.cpu-was.cpu), max(w.resident, now.resident), max(w.written, now.written-was.written)}
	}
	fmt.Printf("  Idle for %s, %s:\n", idlePeriod, title)
	for _, name := range slices.Sorted(maps.Keys(worst)) {
		w := worst[name]
		fmt.Printf("    %-24s %5.1f MiB resident, %.2f%% of a core, %d bytes written\n", name, float64(w.resident)/(1<<20), 100*w.cpu/idlePeriod.Seconds(), w.written)
	}
	return nil
}
