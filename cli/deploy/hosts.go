package deploy

import (
	"slices"

	"coven/cli/bundle"
	"coven/cli/enrol"
	"coven/cli/provider"
	"coven/shared/catalog"
)

// FitToHosts returns the bundle as it fits on the hosts, and each machine's host.
// An e2e unit that is left without one shares the first master's.
func (d Deployment) FitToHosts() (Deployment, []*provider.Host, error) {
	if d.Hosts == nil {
		return d, nil, nil
	}
	if err := enrol.CheckApps(d.Hosts, d.Bundle.Spec); err != nil {
		return d, nil, err
	}
	b := *d.Bundle
	isE2E := func(app string) bool { return b.Spec.Applications[app].Role == catalog.E2E }
	assigned := enrol.AssignHosts(firstApps(b.Machines), d.Hosts)
	at := slices.IndexFunc(b.Machines, func(m bundle.Machine) bool { return len(m.Units) == 1 && isE2E(m.Units[0]) })
	if slices.Contains(assigned, nil) && at > 0 && !slices.ContainsFunc(b.Machines[0].Units, isE2E) &&
		!slices.ContainsFunc(d.Hosts, func(h provider.Host) bool { return isE2E(h.App) }) {
		b.Machines = slices.Clone(b.Machines)
		b.Machines[0].Units = slices.Concat(b.Machines[0].Units, b.Machines[at].Units)
		b.Machines = slices.Delete(b.Machines, at, at+1)
		assigned = enrol.AssignHosts(firstApps(b.Machines), d.Hosts)
	}
	d.Bundle = &b
	return d, assigned, enrol.TooFewHosts(firstApps(b.Machines), assigned)
}

func firstApps(machines []bundle.Machine) (apps []string) {
	for _, machine := range machines {
		apps = append(apps, machine.Units[0])
	}
	return apps
}

func reassignHosts(d Deployment, apps []string, free []provider.Host) []*provider.Host {
	hinted := slices.Clone(free)
	// Each host is first tried for the application that it would get in a new model.
	fitted, first, _ := d.FitToHosts()
	for i, h := range first {
		if h == nil {
			continue
		}
		if at := slices.Index(hinted, *h); at >= 0 && slices.Contains(apps, fitted.Bundle.Machines[i].Units[0]) {
			hinted[at].App = fitted.Bundle.Machines[i].Units[0]
		}
	}
	if assigned := enrol.AssignHosts(apps, hinted); !slices.Contains(assigned, nil) {
		return assigned
	}
	return enrol.AssignHosts(apps, free)
}
