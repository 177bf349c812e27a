package model

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"coven/cli/bundle"
	"coven/cli/provider"
	"coven/cli/provider/plugin"
	"coven/cli/provider/remote"
	"coven/shared/catalog"
	"coven/shared/spec"
	"coven/shared/suggest"
)

// projectVariable names the cloud project that providers' programs are to use.
const projectVariable = "COVEN_PROVIDER_PROJECT"

// Source is where a command's new machines come from.
type Source struct {
	// Provider is empty for the model's own, or in a new model for what Hosts implies.
	Provider string
	Hosts    []remote.Host
	// SSHConfig, if set, replaces ~/.ssh/config for the model from now on.
	SSHConfig string
	// AcceptNew trusts hosts that known_hosts does not list.
	AcceptNew bool
}

// orders are the remote machines to enrol, by their numbers.
type orders map[string]remote.Order

// choose sets the provider of a model that has no cluster.
func (m *Model) choose(s Source) error {
	if s.Provider == "" && s.Hosts != nil {
		s.Provider = remote.SSH
	}
	switch m.provider = cmp.Or(s.Provider, m.provider); {
	case m.provider == remote.SSH && s.Hosts == nil:
		return errors.New("the ssh provider needs the machines; list them in a file, and pass --hosts FILE")
	case m.provider != remote.SSH && s.Hosts != nil:
		return fmt.Errorf("provider %s makes its own machines; leave out --hosts, or use --provider ssh", m.provider)
	case m.isLocal() || m.provider == remote.SSH:
		return nil
	}
	_, err := plugin.Find(m.provider, m.home.Programs)
	return err
}

// checkSource refuses another provider than that of the model.
func (m *Model) checkSource(s Source) error {
	if s.Provider != "" && s.Provider != m.Provider() {
		return fmt.Errorf("model %s exists, with provider %s; leave out --provider, or deploy to another model with -m NAME", m.Name, m.Provider())
	}
	return nil
}

// Settings are those that a model made now would have.
func (h Home) Settings(name string) remote.Settings {
	return remote.Settings{Provider: name, Project: os.Getenv(projectVariable), Offline: h.Offline}
}

// configure comes before any work on remote machines.
func (m *Model) configure(s Source, constraints map[string]provider.Constraints) error {
	settings := m.home.Settings(m.Provider())
	settings.SSHConfig, settings.Constraints = s.SSHConfig, constraints
	return m.Machines.Remote.Configure(settings)
}

// seat gives each machine, known by the application of its first unit, one of the
// hosts: one that is kept for that application, or else the next that is kept for none.
func seat(apps []string, hosts []remote.Host) []*remote.Host {
	seats, spare := make([]*remote.Host, len(apps)), slices.Clone(hosts)
	for _, kept := range []bool{true, false} {
		for i, app := range apps {
			at := slices.IndexFunc(spare, func(h remote.Host) bool { return kept && h.App == app || !kept && h.App == "" })
			if seats[i] == nil && at >= 0 {
				seats[i] = new(spare[at])
				spare = slices.Delete(spare, at, at+1)
			}
		}
	}
	return seats
}

func checkApps(hosts []remote.Host, s spec.Spec) error {
	for _, h := range hosts {
		if _, known := s.Applications[h.App]; h.App != "" && !known {
			return fmt.Errorf("host %s is kept for %q, which is no application; %s", h.Target, h.App, suggest.Hint(h.App, slices.Sorted(maps.Keys(s.Applications))))
		}
	}
	return nil
}

func tooFew(apps []string, seats []*remote.Host) error {
	var lacking []string
	for i, h := range seats {
		if h == nil {
			lacking = append(lacking, apps[i])
		}
	}
	if lacking == nil {
		return nil
	}
	return fmt.Errorf("%d more free hosts are needed (for %s); add them to the file of --hosts", len(lacking), strings.Join(slices.Compact(lacking), ", "))
}

func firstApps(machines []bundle.Machine) (apps []string) {
	for _, machine := range machines {
		apps = append(apps, machine.Units[0])
	}
	return apps
}

// Seated returns the bundle as it fits on the hosts, and each machine's host.
// An e2e unit that is left without one shares the first master's.
func (d Deployment) Seated() (Deployment, []*remote.Host, error) {
	if d.Hosts == nil {
		return d, nil, nil
	}
	if err := checkApps(d.Hosts, d.Bundle.Spec); err != nil {
		return d, nil, err
	}
	b := *d.Bundle
	isE2E := func(app string) bool { return b.Spec.Applications[app].Role == catalog.E2E }
	seats := seat(firstApps(b.Machines), d.Hosts)
	at := slices.IndexFunc(b.Machines, func(m bundle.Machine) bool { return len(m.Units) == 1 && isE2E(m.Units[0]) })
	if slices.Contains(seats, nil) && at > 0 && !slices.ContainsFunc(b.Machines[0].Units, isE2E) &&
		!slices.ContainsFunc(d.Hosts, func(h remote.Host) bool { return isE2E(h.App) }) {
		b.Machines = slices.Clone(b.Machines)
		b.Machines[0].Units = slices.Concat(b.Machines[0].Units, b.Machines[at].Units)
		b.Machines = slices.Delete(b.Machines, at, at+1)
		seats = seat(firstApps(b.Machines), d.Hosts)
	}
	d.Bundle = &b
	return d, seats, tooFew(firstApps(b.Machines), seats)
}

func hostname(a arrival) string { return strings.ReplaceAll(string(a.Unit), "/", "-") }

// order asks for an arrival's machine: h if that is set, and else one of the provider's.
func (s Source) order(a arrival, h *remote.Host, cloud string, c provider.Constraints) remote.Order {
	if h != nil {
		return remote.Order{ID: a.Machine, Host: *h, AcceptNew: s.AcceptNew}
	}
	return remote.Order{ID: a.Machine, Cloud: cloud, Hostname: hostname(a), Constraints: c}
}
