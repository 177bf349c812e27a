//go:build cluster

package chaos

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"coven/shared/ledger"
)

type condition int

const (
	up condition = iota
	killed
	isolated
)

const (
	add     = "add"
	remove  = "remove"
	kill    = "kill"
	isolate = "isolate"
	heal    = "heal"
)

// verbs favours healing, since few units are down to be picked for it.
var verbs = []string{add, add, remove, remove, kill, isolate, heal, heal, heal, heal, heal, heal}

// most keeps the cluster within what two cores can run.
var most = map[string]int{"master": 4, "worker": 3}

// mostDown leaves the cluster whole often enough for removals with a drain.
const mostDown = 2

type step struct {
	verb, unit string
	args       []string
}

func (s step) kind() string { return s.verb + " " + ledger.Unit(s.unit).App() }

// plan picks steps from the seed alone. It does what an operator may do and
// what may befall a cluster, short of costing etcd its majority.
type plan struct {
	random *rand.Rand
	state  map[string]condition
	number map[string]int
}

func newPlan(seed uint64) *plan {
	return &plan{
		random: rand.New(rand.NewPCG(seed, 0)),
		state:  map[string]condition{"master/0": up, "master/1": up, "master/2": up, "worker/0": up, "worker/1": up},
		number: map[string]int{"master": 3, "worker": 2},
	}
}

func (p *plan) units(app string, conditions ...condition) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(p.state)), func(unit string) bool {
		return ledger.Unit(unit).App() != app || !slices.Contains(conditions, p.state[unit])
	})
}

func (p *plan) next() step {
	for {
		app := []string{"master", "worker"}[p.random.IntN(2)]
		all := p.units(app, up, killed, isolated)
		unit := all[p.random.IntN(len(all))]
		if s, ok := p.try(verbs[p.random.IntN(len(verbs))], unit); ok {
			return s
		}
	}
}

func (p *plan) try(verb, unit string) (step, bool) {
	app := ledger.Unit(unit).App()
	size, well, isUp := len(p.units(app, up, killed, isolated)), len(p.units(app, up)), p.state[unit] == up
	quorum := func(well, size int) bool { return app != "master" || well > size/2 }
	down := len(p.state) - len(p.units("master", up)) - len(p.units("worker", up))
	switch {
	// etcd takes no new member while one is down.
	case verb == add && size < most[app] && (app != "master" || well == size):
		unit = fmt.Sprintf("%s/%d", app, p.number[app])
		p.number[app]++
		p.state[unit] = up
		return step{verb, unit, []string{"add-unit", app}}, true
	case verb == remove && !isUp && size > 1:
		delete(p.state, unit)
		return step{"force-" + verb, unit, []string{"remove-unit", unit, "--no-prompt", "--force"}}, true
	// While a replica of CoreDNS is on a node that is down, its budget rightly holds the other.
	case verb == remove && down == 0 && size > 1:
		delete(p.state, unit)
		return step{verb, unit, []string{"remove-unit", unit, "--no-prompt"}}, true
	case (verb == kill || verb == isolate) && isUp && down < mostDown && quorum(well-1, size):
		p.state[unit] = map[string]condition{kill: killed, isolate: isolated}[verb]
		return step{verb, unit, []string{"machine", verb, unit}}, true
	case verb == heal && !isUp:
		return p.heal(unit), true
	}
	return step{}, false
}

func (p *plan) heal(unit string) step {
	command := map[condition]string{killed: "start", isolated: "heal"}[p.state[unit]]
	p.state[unit] = up
	return step{heal, unit, []string{"machine", command, unit}}
}
