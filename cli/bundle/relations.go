package bundle

import (
	"maps"
	"slices"
	"strings"

	"github.com/juju/charm/v12"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// end is one side of a relation. An empty endpoint is to be inferred.
type end struct {
	app      string
	endpoint string
	charm    catalog.Charm
}

// relations resolves the merged relations, and leaves each valid one in data once.
func (sb *specBuilder) relations(apps map[string]spec.Application) []spec.Relation {
	var relations []spec.Relation
	var valid [][]string
	seen := map[spec.Relation]position{}
	for _, pair := range sb.data.Relations {
		if sb.report.tooManyFaults() {
			break
		}
		a, okA := sb.end(&pair[0], apps)
		b, okB := sb.end(&pair[1], apps)
		if !okA || !okB {
			continue
		}
		at := sb.origins.entries[&pair[0]]
		candidates := append(provided(a, b), provided(b, a)...)
		if len(candidates) != 1 {
			sb.report.fault(at, "cannot relate %s to %s: %s", pair[0], pair[1], whyUnrelated(a, b, len(candidates)))
		} else if first, twice := seen[candidates[0]]; twice {
			sb.report.warn(at, "this relation is already at %s; keep one", first)
		} else {
			seen[candidates[0]] = at
			relations, valid = append(relations, candidates[0]), append(valid, pair)
		}
	}
	sb.data.Relations = valid
	return relations
}

func (sb *specBuilder) end(entry *string, apps map[string]spec.Application) (end, bool) {
	at := sb.origins.entries[entry]
	name, endpoint, explicit := strings.Cut(*entry, ":")
	app, known := apps[name]
	if !known {
		checkApplication(sb.report, sb.origins, sb.data, entry)
		return end{}, false
	}
	c := catalog.ForRole(app.Role)
	return end{app: name, endpoint: endpoint, charm: c}, !explicit || checkEndpoint(sb.report, at, c.Name, endpoint, endpointNames(c))
}

// checkApplication reports an end of a relation that names no application. A
// saas entry and an unknown charm are reported where they stand.
func checkApplication(r *report, o *origins, data *charm.BundleData, entry *string) {
	name, _, _ := strings.Cut(*entry, ":")
	if _, remote := data.Saas[name]; !remote && data.Applications[name] == nil && !r.tooManyFaults() {
		hint, _ := applicationHint(name, slices.Collect(maps.Keys(data.Applications)))
		r.fault(o.entries[entry], "there is no application %q; %s", name, hint)
	}
}

// provided lists the relations in which provider can serve requirer.
func provided(provider, requirer end) (relations []spec.Relation) {
	for _, name := range provider.charm.Serves(requirer.charm, provider.endpoint, requirer.endpoint) {
		relations = append(relations, spec.Relation{Endpoint: name, Provider: provider.app, Requirer: requirer.app})
	}
	return relations
}

func (e end) isPeer() bool {
	endpoint, _ := e.charm.Endpoint(e.endpoint)
	return endpoint.Side == catalog.Peer
}

func whyUnrelated(a, b end, candidates int) string {
	switch {
	case candidates > 1:
		return "more than one endpoint fits; write APPLICATION:ENDPOINT"
	case a.isPeer() || b.isPeer():
		return "units join their peer relations by themselves; remove this one"
	case a.app == b.app:
		return "they are the same application; name another on one side"
	case a.charm.Role == catalog.Ceph || b.charm.Role == catalog.Ceph:
		return "neither provides what the other requires; relate Ceph to the control plane's " + catalog.CephClient + ", which serves all nodes"
	}
	return "neither provides what the other requires; relate each to the control plane's " + catalog.KubeControl
}

func (sb *specBuilder) warnUnrelated(s spec.Spec) {
	for name, app := range s.Applications {
		endpoint, related := catalog.KubeControl, s.Controlled(name)
		if app.Role == catalog.Ceph {
			endpoint, related = catalog.CephClient, s.CephApp() == name
		}
		if !related {
			sb.report.warn(sb.origins.applications[name].at,
				`application %[1]s will be blocked without a %[3]s relation; add ["%[2]s:%[3]s", "%[1]s:%[3]s"] to relations`,
				name, s.MasterApp(), endpoint)
		}
	}
}
