// Package status describes what is known of a model, in the shapes that Juju uses.
package status

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"coven/cli/model"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/suggest"
	"coven/shared/version"
)

// Report is the output of "coven status".
type Report struct {
	Model        Model                  `json:"model"`
	Machines     map[string]Machine     `json:"machines"`
	Applications map[string]Application `json:"applications"`
	Controller   Controller             `json:"controller"`
	// Ceph is Coven's own: the Ceph that the cluster is connected to, if any.
	Ceph *Ceph `json:"ceph,omitempty"`
	// Warnings is Coven's own: what deserves attention though the units work.
	Warnings []string `json:"warnings,omitempty"`
}

// Ceph describes the cluster's storage.
type Ceph struct {
	FSID       string   `json:"fsid"`
	Monitors   []string `json:"monitors"`
	Pool       string   `json:"pool"`
	FileSystem string   `json:"filesystem"`
	// Health is "unknown" while the leading master has no answer.
	Health   string `json:"health"`
	Capacity string `json:"capacity,omitempty"`
}

// Status is a state, with its reason.
type Status struct {
	Current string    `json:"current"`
	Message string    `json:"message,omitempty"`
	Since   time.Time `json:"since,omitzero"`
	Version string    `json:"version,omitempty"`
	Life    string    `json:"life,omitempty"`
	// Phase is Coven's own: where an agent that is not active stands.
	Phase string `json:"phase,omitempty"`
}

// Model describes the model as a whole.
type Model struct {
	Name    string `json:"name"`
	Type    string `json:"type"`
	Cloud   string `json:"cloud"`
	Version string `json:"version"`
	// Revision is Coven's own: that of the spec.
	Revision uint64 `json:"revision"`
	Status   Status `json:"model-status"`
}

// Controller holds only the time, since there is none.
type Controller struct {
	Timestamp string `json:"timestamp"`
}

// Machine describes a machine.
type Machine struct {
	Agent      Status       `json:"juju-status"`
	Status     Status       `json:"machine-status"`
	Hostname   string       `json:"hostname"`
	DNSName    netip.Addr   `json:"dns-name"`
	Addresses  []netip.Addr `json:"ip-addresses"`
	InstanceID string       `json:"instance-id"`
}

// Application describes an application and its units.
type Application struct {
	Charm       string `json:"charm"`
	CharmName   string `json:"charm-name"`
	CharmOrigin string `json:"charm-origin"`
	CharmRev    int    `json:"charm-rev"`
	Exposed     bool   `json:"exposed"`
	Version     string `json:"version,omitempty"`
	Status      Status `json:"application-status"`
	// Conditions is Coven's own: those of the application as a whole.
	Conditions health.List          `json:"conditions,omitempty"`
	Relations  map[string][]Related `json:"relations,omitempty"`
	Units      map[ledger.Unit]Unit `json:"units,omitempty"`
}

// Related is the other end of a relation.
type Related struct {
	Application string `json:"related-application"`
	Interface   string `json:"interface"`
	Scope       string `json:"scope"`
}

// Unit describes a unit.
type Unit struct {
	Workload Status     `json:"workload-status"`
	Agent    Status     `json:"juju-status"`
	Leader   bool       `json:"leader,omitempty"`
	Machine  string     `json:"machine"`
	Ports    []string   `json:"open-ports,omitempty"`
	Address  netip.Addr `json:"public-address"`
	// Conditions is Coven's own. A lost unit has none, since they would be stale.
	Conditions health.List `json:"conditions,omitempty"`
}

// New makes the report of an observation.
func New(o model.Observation, now time.Time) Report {
	r := Report{
		Model: Model{
			Name: o.View.Model, Type: "iaas", Cloud: o.Provider, Version: version.Version, Revision: o.View.Spec.Revision,
			Status: Status{Current: "available"},
		},
		Machines: map[string]Machine{}, Applications: map[string]Application{},
		Controller: Controller{Timestamp: now.Format("15:04:05Z07:00")},
	}
	if len(o.Reachable) == 0 {
		r.Model.Status = Status{Current: "unavailable", Message: "no unit answers; " + o.Remedy}
		r.Warnings = append(r.Warnings, r.Model.Status.Message)
	}
	if o.Unfinished {
		r.Warnings = append(r.Warnings, "a command has work left on the machines; unless it is still running, run: "+suggest.Command(o.View.Model, "wait"))
	}
	for _, m := range o.Machines {
		agent, state := "started", "running"
		if !m.Running {
			agent, state = "down", "stopped"
		} else if !m.PowerKnown() && o.Silent(m.ID) {
			agent, state = "down", "unknown"
		}
		r.Machines[m.ID] = Machine{
			Agent: Status{Current: agent}, Status: Status{Current: state},
			Hostname: m.Hostname, DNSName: m.Address, Addresses: []netip.Addr{m.Address}, InstanceID: cmp.Or(m.Login, m.Hostname),
		}
	}
	for name := range o.View.Spec.Applications {
		r.Applications[name] = application(o, name)
	}
	for _, g := range o.View.Grants {
		for _, warning := range o.View.Records[g.Unit].Health().Warnings() {
			if !o.Lost(g.Unit) {
				r.Warnings = append(r.Warnings, fmt.Sprintf("%s: %s", g.Unit, warning))
			}
		}
	}
	r.Warnings = append(r.Warnings, o.View.Warnings()...)
	if s := o.View.Storage; s != nil {
		r.Ceph = &Ceph{FSID: s.FSID, Monitors: s.Monitors, Pool: s.Pool, FileSystem: s.FileSystem, Health: string(relation.Unknown)}
		if leader, ok := o.View.Leader(); ok && !o.Lost(leader.Unit) && leader.Ceph != nil && leader.Ceph.Health != "" {
			r.Ceph.Health, r.Ceph.Capacity = leader.Ceph.Health, leader.Ceph.Capacity
		}
	}
	return r
}

func application(o model.Observation, name string) Application {
	charm := catalog.ForRole(o.View.Spec.Applications[name].Role)
	app := Application{
		Charm: charm.Name, CharmName: charm.Name, CharmOrigin: "local", Status: Status{Current: string(relation.Unknown)},
		Relations: map[string][]Related{}, Units: map[ledger.Unit]Unit{},
	}
	severity := func(s Status) int { return slices.Index(relation.BySeverity(), relation.State(s.Current)) }
	leader, led := o.Leading(name)
	for _, g := range o.View.Select(func(g ledger.Grant) bool { return g.Unit.App() == name }) {
		u := unit(o, g)
		u.Leader = led && leader == g.Unit
		app.Units[g.Unit] = u
		if severity(u.Workload) < severity(app.Status) {
			app.Status = u.Workload
		}
		if v := o.View.Records[g.Unit].Applied.Kubernetes; app.Version == "" {
			app.Version = v
		}
	}
	app.Conditions = o.View.ApplicationHealth(name, o.Lost)
	app.Status = app.Status.with(app.Conditions)
	for _, e := range charm.Endpoints {
		for _, other := range relatedApps(o, name, e) {
			app.Relations[e.Name] = append(app.Relations[e.Name], Related{other, e.Interface, "global"})
		}
	}
	return app
}

// with adds an application's own conditions to the status of its worst unit.
func (s Status) with(conditions health.List) Status {
	if len(conditions.Faults()) > 0 && s.Current == string(relation.Active) {
		s = Status{Current: string(relation.StatusOf(conditions, "").State)}
	}
	for _, c := range conditions {
		s.Message = strings.TrimPrefix(s.Message+"; "+c.Error(), "; ")
	}
	return s
}

// relatedApps lists the applications at the other end of an endpoint.
func relatedApps(o model.Observation, app string, e catalog.Endpoint) (apps []string) {
	for name, other := range o.View.Spec.Applications {
		if _, has := catalog.ForRole(other.Role).Endpoint(e.Name); has && e.Side == catalog.Peer {
			apps = append(apps, name)
		}
	}
	for _, r := range o.View.Spec.Relations {
		if r.Endpoint == e.Name && r.Provider == app {
			apps = append(apps, r.Requirer)
		} else if r.Endpoint == e.Name && r.Requirer == app {
			apps = append(apps, r.Provider)
		}
	}
	slices.Sort(apps)
	return apps
}

func unit(o model.Observation, g ledger.Grant) Unit {
	r, heard := o.View.Records[g.Unit]
	s := r.Status
	u := Unit{
		Workload: Status{Current: string(s.State), Message: s.Message, Since: s.Since, Phase: s.Phase},
		Agent:    Status{Current: "idle", Version: r.Applied.Agent},
		Machine:  g.Machine, Address: g.Address,
	}
	if g.Role == catalog.Master {
		u.Ports = catalog.ForRole(g.Role).Exposed
	}
	machine, _ := o.Machine(g.Machine)
	switch {
	case !heard && machine.Running:
		u.Workload, u.Agent.Current = Status{Current: string(relation.Waiting), Message: "waiting for the agent's first word"}, "allocating"
	case o.Lost(g.Unit):
		u.Workload, u.Agent.Current = Status{Current: string(relation.Unknown), Message: "the agent does not answer; it was last " + string(s.State)}, "lost"
		if !machine.Running {
			u.Workload.Message = "the machine is stopped; run: " + suggest.Command(o.View.Model, "machine start "+string(g.Unit))
		}
	case s.State == relation.Maintenance:
		u.Agent.Current = "executing"
	}
	if !o.Lost(g.Unit) {
		u.Conditions = r.Health()
	}
	if !g.Alive() {
		u.Workload, u.Agent.Life = Status{Current: string(relation.Maintenance), Message: "leaving: " + o.DepartureOf(g.Unit)}, "dying"
	}
	return u
}
