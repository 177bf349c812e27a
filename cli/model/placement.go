package model

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"coven/cli/progress"
	"coven/cli/provider"
	"coven/cli/provider/plugin"
	"coven/shared/catalog"
	"coven/shared/ledger"
)

const (
	newMachine = "new"
	// byProvider starts a placement on a new machine of a provider's program.
	byProvider = "provider:"
)

// spot is where a new unit goes: on a machine of the model's, a host, or one
// that a cloud makes. With none of them, it is a new machine of the model's own provider.
type spot struct {
	machine string
	// shared is set if the machine holds a unit already. An empty one is checked like a new one.
	shared bool
	host   *provider.Host
	cloud  string
}

// unitsOn lists a machine's units.
func (o Observation) unitsOn(machine string) []ledger.Grant {
	return o.Select(func(g ledger.Grant) bool { return g.Machine == machine })
}

// freeHosts leaves out those that hold a unit.
func (m *Model) freeHosts(o Observation, hosts []provider.Host) []provider.Host {
	return slices.DeleteFunc(slices.Clone(hosts), func(h provider.Host) bool {
		id, enrolled := m.Machines.FindHost(h.Target)
		return enrolled && len(o.unitsOn(id)) > 0
	})
}

// spots places an addition's units. A host that holds a unit of the application
// counts as done, so that the same command can be run again.
func (m *Model) spots(o Observation, a Addition, progress progress.Reporter) (spots []spot, err error) {
	if err := checkApps(a.Hosts, o.Spec); err != nil {
		return nil, err
	}
	role := o.Spec.Applications[a.App].Role
	seats := seat(slices.Repeat([]string{a.App}, len(a.Hosts)), m.freeHosts(o, a.Hosts))
	seats = slices.DeleteFunc(seats, func(h *provider.Host) bool { return h == nil })
	if a.Units == 0 {
		if a.Units = len(seats); a.Units == 0 {
			progress.Note("No host in the file is free for " + a.App + ".")
		}
	}
	for i := range a.Units {
		target := newMachine
		if i < len(a.To) {
			target = a.To[i]
		}
		s, err := m.spot(o, target, a.Hosts != nil, &seats)
		if err != nil {
			return nil, fmt.Errorf("cannot place a unit on %q: %w", target, err)
		}
		if s.host != nil {
			s.machine, _ = m.Machines.FindHost(s.host.Target)
		}
		units := o.unitsOn(s.machine)
		if at := slices.IndexFunc(units, func(g ledger.Grant) bool { return g.Unit.App() == a.App }); at >= 0 && s.host != nil {
			progress.Note(fmt.Sprintf("%s holds %s already.", s.host.Target, units[at].Unit))
			continue
		}
		if err := checkRoom(s, role, units, spots); err != nil {
			return nil, err
		}
		if s.shared = len(units) > 0; s.shared {
			s.host = nil
		}
		spots = append(spots, s)
	}
	return spots, nil
}

// spot reads one placement. A new machine is the first of seats, if hosts were given.
func (m *Model) spot(o Observation, target string, hosts bool, seats *[]*provider.Host) (s spot, err error) {
	if text, ok := strings.CutPrefix(target, provider.HostPrefix); ok {
		s.host = &provider.Host{}
		s.host.Target, err = provider.ParseTarget(text)
		return s, err
	}
	switch name, named := strings.CutPrefix(target, byProvider); {
	case named:
		s.cloud = name
		_, err = plugin.Find(name, m.Artifacts.Programs)
	case target != newMachine:
		s.machine, err = o.ResolveMachine(target)
	case len(*seats) > 0:
		s.host, *seats = (*seats)[0], (*seats)[1:]
	case hosts:
		err = errors.New("the file of --hosts has too few free hosts; add one")
	default:
		err = m.Machines.CheckCanMake()
	}
	return s, err
}

func checkRoom(s spot, role catalog.Role, units []ledger.Grant, earlier []spot) error {
	for _, g := range units {
		if g.Role.IsNode() == role.IsNode() {
			return fmt.Errorf("machine %s holds %s, and has room for one node and one e2e unit; use another machine", s.machine, g.Unit)
		}
	}
	for _, other := range earlier {
		if s.machine != "" && s.machine == other.machine {
			return fmt.Errorf("machine %s is named twice, and has room for one unit of a kind", s.machine)
		}
		if s.host != nil && other.host != nil && s.host.Target.SameHost(other.host.Target) {
			return fmt.Errorf("host %s is named twice, and has room for one unit of a kind", s.host.Target)
		}
	}
	return nil
}

// ResolveMachine finds the machine that an operator means by its number, or by
// one of its units.
func (o Observation) ResolveMachine(name string) (string, error) {
	if strings.Contains(name, "/") {
		g, err := o.Resolve(name)
		return g.Machine, err
	}
	if _, ok := o.Machine(name); !ok {
		return "", fmt.Errorf("model %s has no machine %q; give a unit such as worker/0, or a machine's number from \"coven status\"", o.Model, name)
	}
	return name, nil
}
