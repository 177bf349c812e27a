package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"coven/cli/bundle"
	"coven/cli/provider"
	"coven/shared/catalog"
	"coven/shared/spec"
	"coven/shared/suggest"
)

// seat gives each machine, known by the application of its first unit, one of the
// hosts: one that is kept for that application, or else the next that is kept for none.
func seat(apps []string, hosts []provider.Host) []*provider.Host {
	seats, spare := make([]*provider.Host, len(apps)), slices.Clone(hosts)
	for _, kept := range []bool{true, false} {
		for i, app := range apps {
			at := slices.IndexFunc(spare, func(h provider.Host) bool { return kept && h.App == app || !kept && h.App == "" })
			if seats[i] == nil && at >= 0 {
				seats[i] = new(spare[at])
				spare = slices.Delete(spare, at, at+1)
			}
		}
	}
	return seats
}

func checkApps(hosts []provider.Host, s spec.Spec) error {
	for _, h := range hosts {
		if _, known := s.Applications[h.App]; h.App != "" && !known {
			return fmt.Errorf("host %s is kept for %q, which is no application; %s", h.Target, h.App, suggest.Hint(h.App, slices.Sorted(maps.Keys(s.Applications))))
		}
	}
	return nil
}

func tooFew(apps []string, seats []*provider.Host) error {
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
func (d Deployment) Seated() (Deployment, []*provider.Host, error) {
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
		!slices.ContainsFunc(d.Hosts, func(h provider.Host) bool { return isE2E(h.App) }) {
		b.Machines = slices.Clone(b.Machines)
		b.Machines[0].Units = slices.Concat(b.Machines[0].Units, b.Machines[at].Units)
		b.Machines = slices.Delete(b.Machines, at, at+1)
		seats = seat(firstApps(b.Machines), d.Hosts)
	}
	d.Bundle = &b
	return d, seats, tooFew(firstApps(b.Machines), seats)
}

// newOrder asks for an arrival's machine: h if that is set, and else one that a provider makes.
func newOrder(a arrival, s provider.Source, h *provider.Host, c provider.Constraints) provider.Order {
	if h != nil {
		return provider.Order{ID: a.Machine, New: a.Fresh, Host: *h, AcceptNew: s.AcceptNew}
	}
	return provider.Order{ID: a.Machine, New: a.Fresh, Hostname: strings.ReplaceAll(string(a.Unit), "/", "-"), Constraints: c}
}
