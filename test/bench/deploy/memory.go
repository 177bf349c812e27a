package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"coven/shared/catalog"
)

const (
	policyService = "coven-network-policy.service"
	memoryTarget  = 60.0
)

// memory is a process's, in MiB.
type memory struct {
	resident, peak float64
	// proportional divides each shared page among the processes that use it. The agent and the enforcer are one program.
	proportional float64
}

// parseMemory reads a process's status and smaps_rollup files.
func parseMemory(text string) (m memory, err error) {
	for name, field := range map[string]*float64{"VmRSS": &m.resident, "VmHWM": &m.peak, "Pss": &m.proportional} {
		_, rest, _ := strings.Cut(text, "\n"+name+":")
		number, _, _ := strings.Cut(rest, "kB")
		kib, err := strconv.Atoi(strings.TrimSpace(number))
		if err != nil {
			return m, fmt.Errorf("cannot read a process's %s: %w", name, err)
		}
		*field = float64(kib) / 1024
	}
	return m, nil
}

func readMemory(ctx context.Context, m machines, id, service string) (memory, error) {
	pid, err := m.run(ctx, id, "systemctl", "show", "--property=MainPID", "--value", service)
	if err != nil {
		return memory{}, err
	}
	dir := "/proc/" + strings.TrimSpace(pid)
	text, err := m.run(ctx, id, "cat", dir+"/status", dir+"/smaps_rollup")
	if err != nil {
		return memory{}, fmt.Errorf("cannot read the memory of %s: %w", service, err)
	}
	return parseMemory(text)
}

// printMemory wants each process's peak, and the proportional sum of both, under the target.
func printMemory(ctx context.Context, m machines, worker, when string) error {
	agent, err := readMemory(ctx, m, worker, catalog.Worker.Service())
	if err != nil {
		return err
	}
	enforcer, err := readMemory(ctx, m, worker, policyService)
	if err != nil {
		return err
	}
	fmt.Printf("    The worker's memory %s; target: under %.0f MiB\n", when, memoryTarget)
	describe := func(name string, m memory) {
		fmt.Printf("      %-9s %5.1f MiB resident, %5.1f at its peak: %s\n", name, m.resident, m.peak, verdict(m.peak < memoryTarget))
	}
	describe("agent", agent)
	describe("enforcer", enforcer)
	sum := agent.proportional + enforcer.proportional
	fmt.Printf("      %-9s %5.1f MiB proportional (%.1f and %.1f): %s\n", "both", sum, agent.proportional, enforcer.proportional, verdict(sum < memoryTarget))
	return nil
}
