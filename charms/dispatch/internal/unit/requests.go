package unit

import (
	"errors"
	"fmt"
	"slices"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

// This file decides what a master proposes. It does no I/O.

// jujuModel is the applications and units as Juju shows them to a master.
type jujuModel struct {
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
	applicants []publishedApplicant
}

// publishedApplicant is an applicant, with the unit whose bag it was in.
type publishedApplicant struct {
	applicant
	from ledger.Unit
}

// request is a proposal that Juju's model calls for. It may be carried out already.
type request struct {
	ledger.Proposal
	what string
	// id is set if a unit waits to hear of a refusal.
	id string
	// fault is set if the request is refused without asking the agent.
	fault error
	// reversible is set if a master that is behind could undo it, so only one may propose it.
	reversible bool
}

// mayConfigure reports whether a master may propose reversible requests. That is
// Juju's leader, or any master while the leader cannot.
func (m jujuModel) mayConfigure(s snapshot, self ledger.Unit) bool {
	leader := m.apps[0].offer.Leader
	return leader == self || !m.units[leader] || !s.votes(leader) || s.lost(leader)
}

// requests lists the proposals that Juju's model calls for. Removals come first, since they free addresses and subnets.
func (m jujuModel) requests(s snapshot) []request {
	list := m.departures(s)
	masters := m.apps[0].name
	for i, app := range m.apps {
		_, known := s.view.Spec.Applications[app.name]
		if o := app.offer.Application; o != nil {
			c := ledger.Configuration{App: app.name, Application: *o}
			list = append(list, request{Proposal: ledger.Proposal{Configure: &c, Hold: app.offer.Hold}, what: "configure " + app.name, id: requestID(c), reversible: true})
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
		if i == 0 && s.view.Rollout.Addons.Payload != s.view.Spec.Payload {
			continue
		}
		// The units of a new application wait for the next hook, which the changed ledger brings.
		for _, a := range app.applicants {
			if stays, listed := m.units[a.from]; known && (stays || !listed && a.Unit != a.from) {
				list = append(list, a.request(s))
			}
		}
	}
	for _, r := range s.view.Spec.Relations {
		_, provides := m.app(r.Provider)
		if _, requires := m.app(r.Requirer); !provides || !requires {
			list = append(list, request{Proposal: ledger.Proposal{Unrelate: &r}, what: "remove relation " + r.String(), reversible: true})
		}
	}
	return list
}

func (m jujuModel) app(name string) (application, bool) {
	i := slices.IndexFunc(m.apps, func(a application) bool { return a.name == name })
	if i < 0 {
		return application{}, false
	}
	return m.apps[i], true
}

func (a publishedApplicant) request(s snapshot) request {
	r := request{Proposal: ledger.Proposal{Admit: []ledger.Enrolment{a.Enrolment}}, what: "admit " + string(a.from), id: requestID(a.applicant)}
	switch {
	case a.Unit != a.from:
		r.fault = fmt.Errorf("cannot admit %s, which the masters know as %s; deploy it in their model", a.Unit, a.from)
	case s.view.Spec.Applications[a.Unit.App()].Role.IsNode() && a.Payload != s.view.Spec.Payload:
		r.fault = wrongPayload(a.applicant, s)
	}
	return r
}

// departures finishes the removals that a unit cannot be relied on to ask for.
// Silence alone removes nothing: Juju must have let go of the unit too.
func (m jujuModel) departures(s snapshot) (list []request) {
	for _, g := range s.view.Grants {
		stays, listed := m.units[g.Unit]
		app, related := m.app(g.Unit.App())
		// A relation that is being removed no longer lists its units or its
		// offer. That does not mean that the units are removed.
		gone := !listed && !slices.Contains(app.members, g.Unit) && (related && app.offer.Leader != "" || !g.Alive())
		// A master asks for its own removal, since only it can tell whether to refuse.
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

// hasDepartingUnit reports whether a granted unit is being removed.
func (m jujuModel) hasDepartingUnit(s snapshot) bool {
	return slices.ContainsFunc(s.view.Grants, func(g ledger.Grant) bool {
		stays, listed := m.units[g.Unit]
		return listed && !stays || g.Removal == ledger.Leaving
	})
}

// resource is the payload that is attached to a unit's application, as the unit last fetched it.
type resource struct {
	id string
	// fault is why the cluster cannot move to it.
	fault error
}

// request asks for an upgrade to the masters' resource. If the cluster cannot move to it,
// the request only drops any earlier upgrade that is held.
func (r resource) request(s snapshot) request {
	if r.fault != nil {
		return request{Proposal: ledger.Proposal{Base: s.view.Spec.Revision, Upgrade: s.view.Spec.Payload}, what: "drop the held upgrade", reversible: true}
	}
	return request{Proposal: ledger.Proposal{Base: s.view.Spec.Revision, Upgrade: r.id}, what: fmt.Sprintf("take payload %.12s", r.id), id: r.id, reversible: true}
}

func otherPayload(attached, running string) string {
	return fmt.Sprintf("payload %.12s is attached, and the cluster runs %.12s", attached, running)
}

// wrongPayload is why a node with a payload other than the spec's cannot join.
func wrongPayload(a applicant, s snapshot) error {
	fix := "attach the same to all applications with juju attach-resource"
	if a.Payload == s.view.HeldPayload {
		fix = fmt.Sprintf("the upgrade is held, and the unit joins after the %s action", catalog.ActApply)
	}
	return errors.New(otherPayload(a.Payload, s.view.Spec.Payload) + "; " + fix)
}
