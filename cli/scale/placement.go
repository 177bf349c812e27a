package scale

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"coven/cli/enrol"
	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/provider"
	"coven/cli/provider/plugin"
	"coven/shared/catalog"
	"coven/shared/ledger"
)

const (
	// NewMachine places a unit on a new machine.
	NewMachine = "new"
	// byProvider starts a placement on a new machine of a provider's program.
	byProvider = "provider:"
)

// placement is where a new unit goes: on a machine of the model's, a host, or one
// that a cloud makes. With none of them, it is a new machine of the model's own provider.
type placement struct {
	machine string
	// shared is set if the machine holds a unit already. An empty one is checked like a new one.
	shared bool
	host   *provider.Host
	cloud  string
}

// place places an addition's units. A host that holds a unit of the application
// counts as done, so that the same command can be run again.
func place(m *model.Model, o model.Observation, a Addition, progress progress.Reporter) (places []placement, err error) {
	if err := enrol.CheckApps(a.Hosts, o.View.Spec); err != nil {
		return nil, err
	}
	role := o.View.Spec.Applications[a.App].Role
	assigned := enrol.AssignHosts(slices.Repeat([]string{a.App}, len(a.Hosts)), enrol.FreeHosts(m, o.View.Ledger, a.Hosts))
	assigned = slices.DeleteFunc(assigned, func(h *provider.Host) bool { return h == nil })
	if a.Units == 0 {
		if a.Units = len(assigned); a.Units == 0 {
			progress.Note("No host in the file is free for " + a.App + ".")
		}
	}
	for i := range a.Units {
		target := NewMachine
		if i < len(a.To) {
			target = a.To[i]
		}
		s, err := parsePlacement(m, o, target, a.Hosts != nil, &assigned)
		if err != nil {
			return nil, fmt.Errorf("cannot place a unit on %q: %w", target, err)
		}
		if s.host != nil {
			s.machine, _ = m.Machines.FindHost(s.host.Target)
		}
		units := o.UnitsOn(s.machine)
		if at := slices.IndexFunc(units, func(g ledger.Grant) bool { return g.Unit.App() == a.App }); at >= 0 && s.host != nil {
			progress.Note(fmt.Sprintf("%s holds %s already.", s.host.Target, units[at].Unit))
			continue
		}
		if err := checkRoom(s, role, units, places); err != nil {
			return nil, err
		}
		if s.shared = len(units) > 0; s.shared {
			s.host = nil
		}
		places = append(places, s)
	}
	return places, nil
}

// parsePlacement reads one placement. A new machine is the first of assigned, if hosts were given.
func parsePlacement(m *model.Model, o model.Observation, target string, hosts bool, assigned *[]*provider.Host) (s placement, err error) {
	if text, ok := strings.CutPrefix(target, provider.HostPrefix); ok {
		s.host = &provider.Host{}
		s.host.Target, err = provider.ParseTarget(text)
		return s, err
	}
	switch name, named := strings.CutPrefix(target, byProvider); {
	case named:
		s.cloud = name
		_, err = plugin.Find(name, m.Artifacts.Programs)
	case target != NewMachine:
		s.machine, err = o.ResolveMachine(target)
	case len(*assigned) > 0:
		s.host, *assigned = (*assigned)[0], (*assigned)[1:]
	case hosts:
		err = errors.New("the file of --hosts has too few free hosts; add one")
	default:
		err = m.Machines.CheckCanMake()
	}
	return s, err
}

func checkRoom(s placement, role catalog.Role, units []ledger.Grant, earlier []placement) error {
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
