package enrol

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/provider"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/shared/suggest"
)

// AssignHosts picks a host for each machine, given as the application of its first unit. A host
// that is reserved for that application comes first, and then the next unreserved one. The rest get nil.
func AssignHosts(apps []string, hosts []provider.Host) []*provider.Host {
	assigned, spare := make([]*provider.Host, len(apps)), slices.Clone(hosts)
	for _, kept := range []bool{true, false} {
		for i, app := range apps {
			at := slices.IndexFunc(spare, func(h provider.Host) bool { return kept && h.App == app || !kept && h.App == "" })
			if assigned[i] == nil && at >= 0 {
				assigned[i] = new(spare[at])
				spare = slices.Delete(spare, at, at+1)
			}
		}
	}
	return assigned
}

// CheckApps refuses a host that is kept for an application which the spec lacks.
func CheckApps(hosts []provider.Host, s spec.Spec) error {
	for _, h := range hosts {
		if _, known := s.Applications[h.App]; h.App != "" && !known {
			return fmt.Errorf("host %s is kept for %q, which is no application; %s", h.Target, h.App, suggest.Hint(h.App, slices.Sorted(maps.Keys(s.Applications))))
		}
	}
	return nil
}

// TooFewHosts names the applications whose machines got no host. It is nil if all did.
func TooFewHosts(apps []string, assigned []*provider.Host) error {
	var lacking []string
	for i, h := range assigned {
		if h == nil {
			lacking = append(lacking, apps[i])
		}
	}
	if lacking == nil {
		return nil
	}
	return fmt.Errorf("%d more free hosts are needed (for %s); add them to the file of --hosts", len(lacking), strings.Join(slices.Compact(lacking), ", "))
}

// NewOrder asks for an arrival's machine: h if that is set, and else one that a provider makes.
func NewOrder(a model.Arrival, s provider.Source, h *provider.Host, c provider.Constraints) provider.Order {
	if h != nil {
		return provider.Order{ID: a.Machine, New: a.Fresh, Host: *h, AcceptNew: s.AcceptNew}
	}
	return provider.Order{ID: a.Machine, New: a.Fresh, Hostname: strings.ReplaceAll(string(a.Unit), "/", "-"), Constraints: c}
}

// FreeHosts leaves out the hosts that hold a unit.
func FreeHosts(m *model.Model, l ledger.Ledger, hosts []provider.Host) []provider.Host {
	return slices.DeleteFunc(slices.Clone(hosts), func(h provider.Host) bool {
		id, enrolled := m.Machines.FindHost(h.Target)
		return enrolled && slices.ContainsFunc(l.Grants, func(g ledger.Grant) bool { return g.Machine == id })
	})
}

// UnitsOnUnknownHosts names the units on machines that another operator enrolled, or that a takeover did not reach.
func UnitsOnUnknownHosts(m *model.Model) (units []string) {
	if m.Store == nil {
		return nil
	}
	for _, g := range m.Ledger().Grants {
		if m.Machines.Unknown(g.Machine) && !slices.ContainsFunc(m.State.Arrivals, func(a model.Arrival) bool { return a.Unit == g.Unit }) {
			units = append(units, string(g.Unit))
		}
	}
	return units
}

// AdoptUnknownHosts looks among a command's hosts for the machines that the folder does not know.
func AdoptUnknownHosts(ctx context.Context, m *model.Model, s provider.Source, progress progress.Reporter) error {
	if s.Hosts == nil || UnitsOnUnknownHosts(m) == nil {
		return nil
	}
	if _, err := m.Machines.Adopt(ctx, s, progress); err != nil {
		return err
	}
	return m.Machines.Confirm()
}
