package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	// A speed is the median of many short bursts, so that the bursts which another process interrupts do not count.
	bursts      = 40
	burstLength = 10 * time.Millisecond

	speedTarget = 0.9
)

// load is one kind of traffic.
type load struct {
	unit string
	// scale turns what run returns into the unit.
	scale float64
	run   func(link, time.Duration) (float64, error)
}

var (
	bulkLoad       = load{"Gbit/s", 8e-9, link.throughput}
	connectionLoad = load{"thousand connections a second", 1e-3, link.connectionRate}
)

// speed is what one round measured.
type speed struct {
	rate float64
	// relative is the rate as a share of that on the server's loopback, at the same moment. No policy
	// sees loopback traffic, so this takes out the drift of the host's speed between two measurements.
	relative float64
}

// gauge is a load on a route, with its speed in each round under each layout of policies.
type gauge struct {
	title  string
	route  route
	load   load
	speeds map[layout][]speed
}

func newGauges(p realPods) (all []*gauge) {
	add := func(title string, from endpoint, l load) {
		all = append(all, &gauge{title, route{from, p.server}, l, map[layout][]speed{}})
	}
	add("Throughput within a node", p.nearClient, bulkLoad)
	add("Throughput between nodes", p.farClient, bulkLoad)
	add("New connections within a node", p.nearClient, connectionLoad)
	add("New connections between nodes", p.farClient, connectionLoad)
	return all
}

func (g *gauge) burst(r route) (rate float64, err error) {
	err = r.open(func(l link) (err error) { rate, err = g.load.run(l, burstLength); return err })
	return rate * g.load.scale, err
}

// measure adds a round's speed under a layout.
func (g *gauge) measure(ctx context.Context, under layout) error {
	var rates, relatives []float64
	for range bursts {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		loopback, err := g.burst(route{g.route.to, g.route.to})
		if err != nil {
			return err
		}
		rate, err := g.burst(g.route)
		if err != nil {
			return err
		}
		rates, relatives = append(rates, rate), append(relatives, rate/loopback)
	}
	g.speeds[under] = append(g.speeds[under], speed{middle(rates), middle(relatives)})
	return nil
}

// compare divides each round's speed under a layout by the same round's speed with no policy.
func (g *gauge) compare(under layout) (rates, plain, corrected []float64) {
	for round, s := range g.speeds[under] {
		base := g.speeds[noPolicies][round]
		rates, plain, corrected = append(rates, s.rate), append(plain, s.rate/base.rate), append(corrected, s.relative/base.relative)
	}
	return rates, plain, corrected
}

func (g *gauge) print() {
	fmt.Printf("  %s, in %s; target: a ratio of %.1f\n", g.title, g.load.unit, speedTarget)
	for _, l := range layouts {
		rates, plain, corrected := g.compare(l)
		fmt.Printf("    %-28s %s", l, medianAndRange(rates))
		if l != noPolicies {
			fmt.Printf("; ratio %s, corrected for drift %s: %s", medianAndRange(plain), medianAndRange(corrected), verdict(middle(corrected) >= speedTarget))
		}
		fmt.Println()
	}
}

func medianAndRange(values []float64) string {
	return fmt.Sprintf("%.2f (%.2f to %.2f)", middle(values), slices.Min(values), slices.Max(values))
}
