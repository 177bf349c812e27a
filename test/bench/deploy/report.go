package main

import (
	"cmp"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"
)

// mark is the end of a step.
type mark struct {
	step string
	at   time.Time
}

// span is a step, with the time since the one before it and since the start.
type span struct {
	step       string
	took, ends time.Duration
}

// pathOf orders the marks that fall within a run.
func pathOf(began time.Time, took time.Duration, marks []mark) (path []span) {
	slices.SortStableFunc(marks, func(a, b mark) int { return a.at.Compare(b.at) })
	var last time.Duration
	for _, m := range marks {
		if ends := m.at.Sub(began); ends >= 0 && ends <= took {
			path, last = append(path, span{m.step, ends - last, ends}), ends
		}
	}
	return path
}

// median takes the upper of two middle values, so that it is always a real run.
func median[T any, K cmp.Ordered](runs []T, by func(T) K) T {
	return slices.SortedFunc(slices.Values(runs), func(a, b T) int { return cmp.Compare(by(a), by(b)) })[len(runs)/2]
}

func middle[T cmp.Ordered](values []T) T {
	return median(values, func(v T) T { return v })
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "missed"
}

func spread(times []time.Duration) string {
	digits := 1
	if middle(times) < time.Second {
		digits = 2
	}
	return fmt.Sprintf("%.*f s (%.*f to %.*f)", digits, middle(times).Seconds(), digits, slices.Min(times).Seconds(), digits, slices.Max(times).Seconds())
}

func printComparison(title string, names [2]string, sides [2][]timing) {
	fmt.Printf("\n%s\n", title)
	var medians []timing
	for i, runs := range sides {
		var times []time.Duration
		for _, t := range runs {
			times = append(times, t.took)
		}
		if len(runs) > 0 {
			medians = append(medians, median(runs, func(t timing) time.Duration { return t.took }))
			fmt.Printf("  %-8s %s\n", names[i], spread(times))
		}
	}
	if len(medians) == len(sides) {
		fmt.Printf("  %-8s %.2f\n", "ratio", medians[0].took.Seconds()/medians[1].took.Seconds())
	}
	for i, t := range medians {
		fmt.Printf("  The median run of %s:\n", names[i])
		for _, s := range t.path {
			fmt.Printf("    %5.1f s  +%4.1f  %s\n", s.ends.Seconds(), s.took.Seconds(), s.step)
		}
		fmt.Printf("    %s\n", t.cpu.describe(t.took))
	}
}

func (p profile) describe(took time.Duration) string {
	const shown = 9
	names := slices.SortedFunc(maps.Keys(p.processes), func(a, b string) int { return cmp.Compare(p.processes[b], p.processes[a]) })
	var shares []string
	rest := p.busy
	for _, name := range names[:min(len(names), shown)] {
		shares, rest = append(shares, fmt.Sprintf("%s %.1f", name, p.processes[name])), rest-p.processes[name]
	}
	return fmt.Sprintf("CPU: %.1f s, %.0f%% of all cores: %s; short-lived programs and the rest %.1f",
		p.busy, 100*p.busy/took.Seconds()/float64(runtime.NumCPU()), strings.Join(shares, ", "), rest)
}
