package unit

import (
	"fmt"
	"slices"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

// survey is the model as Juju shows it to a master.
type survey struct {
	// apps has the masters' own first, and then one for each related application of Coven's.
	apps []application
	// units holds true for each that stays, and false for each that is being removed.
	units map[ledger.Unit]bool
}

type application struct {
	relation   hook.Relation
	name       string
	offer      offer
	members    []ledger.Unit
	applicants []heard
}

// heard is an applicant, with the unit whose bag it was in.
type heard struct {
	applicant
	from ledger.Unit
}

// request is a proposal that Juju's model calls for. It may be carried out already.
type request struct {
	ledger.Proposal
	what string
	// ticket is set if a unit waits to hear of a refusal, and fault if there is one already.
	ticket string
	fault  error
	// reversible is set if a master that is behind could undo it, so only one may propose it.
	reversible bool
}

func (s sight) votes(unit ledger.Unit) bool {
	g, granted := s.Grant(unit)
	peers := s.Records[unit].Peers
	return granted && g.Alive() && peers != nil && peers.Etcd == relation.Voter
}

// steward reports whether a master proposes options and relations. That is
// Juju's leader, or any master while the leader cannot.
func (m survey) steward(s sight, self ledger.Unit) bool {
	leader := m.apps[0].offer.Leader
	return leader == self || !m.units[leader] || !s.votes(leader) || s.lost(leader)
}

// requests lists them in an order that works: room is made before it is taken.
func (m survey) requests(s sight) []request {
	list := m.departures(s)
	masters := m.apps[0].name
	for i, app := range m.apps {
		_, known := s.Spec.Applications[app.name]
		if o := app.offer.Application; o != nil {
			c := ledger.Configuration{App: app.name, Application: *o}
			list = append(list, request{Proposal: ledger.Proposal{Configure: &c, Hold: app.offer.Hold}, what: "configure " + app.name, ticket: ticket(c), reversible: true})
		} else if !known {
			continue
		}
		if i > 0 {
			r := spec.Relation{Endpoint: catalog.KubeControl, Provider: masters, Requirer: app.name}
			if app.relation.Endpoint() == catalog.CephClient {
				r = spec.Relation{Endpoint: catalog.CephClient, Provider: app.name, Requirer: masters}
			}
			list = append(list, request{Proposal: ledger.Proposal{Relate: &r}, what: "add relation " + r.String(), reversible: true})
		}
		// A new master would run the new payload ahead of its peers, and lacks the one of the add-ons.
		if i == 0 && s.Rollout.Addons.Payload != s.Spec.Payload {
			continue
		}
		// The ledger that brings a new application wakes the masters again.
		for _, a := range app.applicants {
			if stays, listed := m.units[a.from]; known && (stays || !listed && a.Unit != a.from) {
				list = append(list, a.request(s))
			}
		}
	}
	for _, r := range s.Spec.Relations {
		_, provides := m.app(r.Provider)
		if _, requires := m.app(r.Requirer); !provides || !requires {
			list = append(list, request{Proposal: ledger.Proposal{Unrelate: &r}, what: "remove relation " + r.String(), reversible: true})
		}
	}
	return list
}

func (m survey) app(name string) (application, bool) {
	i := slices.IndexFunc(m.apps, func(a application) bool { return a.name == name })
	if i < 0 {
		return application{}, false
	}
	return m.apps[i], true
}

func (a heard) request(s sight) request {
	r := request{Proposal: ledger.Proposal{Admit: []ledger.Enrolment{a.Enrolment}}, what: "admit " + string(a.from), ticket: ticket(a.applicant)}
	switch {
	case a.Unit != a.from:
		r.fault = fmt.Errorf("cannot admit %s, which the masters know as %s; deploy it in their model", a.Unit, a.from)
	case s.Spec.Applications[a.Unit.App()].Role.IsNode() && a.Payload != s.Spec.Payload:
		r.fault = misfit(a.applicant, s)
	}
	return r
}

// departures finishes the removals that a unit cannot be relied on to ask for.
// Silence alone removes nothing: Juju must have let go of the unit too.
func (m survey) departures(s sight) (list []request) {
	for _, g := range s.Grants {
		stays, listed := m.units[g.Unit]
		app, related := m.app(g.Unit.App())
		// A relation that is being removed takes its units out of sight, and its
		// offer with them. That must not pass for their removal.
		gone := !listed && !slices.Contains(app.members, g.Unit) && (related && app.offer.Leader != "" || !g.Alive())
		// A master asks for itself, since it alone can refuse to go.
		dying := listed && !stays && g.Role != catalog.Master
		if gone || dying {
			// Juju is about to destroy the machine, and a master must leave etcd before that.
			d := ledger.Departure{Units: []ledger.Unit{g.Unit}, Force: gone && (s.lost(g.Unit) || g.Role == catalog.Master)}
			r := request{Proposal: ledger.Proposal{Depart: &d}, what: "remove " + string(g.Unit)}
			// Dead masters go first, since that makes it safe for others to go.
			if d.Force {
				list = slices.Insert(list, 0, r)
			} else {
				list = append(list, r)
			}
		}
	}
	return list
}

// awaitsAnEnd reports whether a granted unit is on its way out.
func (m survey) awaitsAnEnd(s sight) bool {
	return slices.ContainsFunc(s.Grants, func(g ledger.Grant) bool {
		stays, listed := m.units[g.Unit]
		return listed && !stays || g.Removal == ledger.Leaving
	})
}
