// Package catalog declares every role's options, defaults, actions and
// endpoints. It is the one place where a default is written down.
package catalog

import (
	"slices"
	"strings"
)

// Role is the job that an agent does.
type Role string

// The roles.
const (
	Master Role = "master"
	Worker Role = "worker"
	E2E    Role = "e2e"
	Ceph   Role = "ceph"
)

// IsNode reports whether units of the role are Kubernetes nodes.
func (r Role) IsNode() bool { return r == Master || r == Worker }

// Agent is the name of the program that plays the role.
func (r Role) Agent() string { return string(r) + "-agent" }

// Service is the name of the agent's systemd unit.
func (r Role) Service() string { return "coven-" + string(r) + ".service" }

// Charm describes a role to the people who deploy it.
type Charm struct {
	Name    string
	Role    Role
	Summary string
	Ports   Ports
	// Exposed are the ports for clients outside the cluster, as Juju writes them.
	Exposed   []string
	Endpoints []Endpoint
	Options   []Option
	Actions   []Action
}

// Ports are where a role's agent listens. They differ between roles, so that
// units can share a machine.
type Ports struct {
	Gossip  uint16 // TCP and UDP
	API     uint16
	Metrics uint16
	// MetricsProxy is where a node serves its components' metrics, while there are readers.
	MetricsProxy uint16
}

// Side tells which end of a relation an endpoint is.
type Side string

// The sides. Peer relations are implicit: no bundle names them.
const (
	Provides Side = "provides"
	Requires Side = "requires"
	Peer     Side = "peers"
)

// The endpoints' names.
const (
	KubeControl = "kube-control"
	Peers       = "peers"
	CNI         = "cni"
	CephClient  = "ceph-client"
)

// PayloadResource is the Juju resource that brings a node its payload.
const PayloadResource = "payload"

// Endpoint is one end of a relation.
type Endpoint struct {
	Name      string
	Interface string
	Side      Side
}

// Option is a setting of an application. A spec stores its value as text, and code reads it from Settings.
type Option struct {
	Name        string
	Description string
	Default     string
	// Before is the value that clusters ran with before this option or this default
	// existed. Set it if Default would restart something there: those clusters then keep
	// Before, and "coven refresh" offers Default. Without it they get Default at once.
	Before *string
	// parse gives the option its type: it is made by into, or for a secret by secret.
	parse parser
	// Fixed is why the option cannot change once the cluster is founded, if so.
	Fixed string
	// Grows lets a Fixed list of ranges gain more at its end.
	Grows bool
	// Secret keeps the value out of the spec, which then holds only a keyed digest.
	Secret bool
	// ForNodes lets workers read a secret option of the master.
	ForNodes bool
}

// Inherited is the option's value in a stored spec that is older than the option.
func (o Option) Inherited() string {
	if o.Before != nil {
		return *o.Before
	}
	return o.Default
}

// Type is Juju's word for the option's type.
func (o Option) Type() string {
	if o.Secret {
		return "secret"
	}
	return "string"
}

// Help is the option's whole description.
func (o Option) Help() string {
	if o.Grows {
		return o.Description + " Later the list can only grow at its end: " + o.Fixed + "."
	}
	if o.Fixed != "" {
		return o.Description + " It cannot change later: " + o.Fixed + "."
	}
	return o.Description
}

// Action is a task that an operator can run on a unit.
type Action struct {
	Name        string
	Description string
	Params      []Param
	// Check refuses completed args that make no sense. It may be nil.
	Check func(Args) error
}

// Param is a parameter of an action.
type Param struct {
	Name        string
	Type        ParamType
	Description string
	// Default is the value as an operator would type it.
	Default  string
	Required bool
	// NotEmpty marks a limit, such as on a user's rights. It may be left out, but a script's empty variable must not lift it.
	NotEmpty bool
}

// ParamType is the JSON Schema type of a parameter.
type ParamType string

// The parameter types.
const (
	String  ParamType = "string"
	Integer ParamType = "integer"
	Boolean ParamType = "boolean"
)

// Charms lists every charm, masters first.
func Charms() []Charm { return slices.Clone(charms) }

var charms = []Charm{master, worker, e2e, cephDev}

// ForRole returns the role's charm, or the zero Charm for an unknown role.
func ForRole(role Role) Charm {
	c, _ := find(charms, func(c Charm) bool { return c.Role == role })
	return c
}

// ByName returns the charm of that name.
func ByName(name string) (Charm, bool) {
	return find(charms, func(c Charm) bool { return c.Name == name })
}

// Option returns the charm's option of that name.
func (c Charm) Option(name string) (Option, bool) {
	if c.Role == Master && IsNamedSet(name) {
		o, ok := c.Option(OptExtraManifests)
		o.Name = name
		return o, ok
	}
	return find(c.Options, func(o Option) bool { return o.Name == name })
}

// Action returns the charm's action of that name.
func (c Charm) Action(name string) (Action, bool) {
	return find(c.Actions, func(a Action) bool { return a.Name == name })
}

// Endpoint returns the charm's endpoint of that name.
func (c Charm) Endpoint(name string) (Endpoint, bool) {
	return find(c.Endpoints, func(e Endpoint) bool { return e.Name == name })
}

// sorted joins lists of actions, in the order of their names.
func sorted(lists ...[]Action) []Action {
	return slices.SortedFunc(slices.Values(slices.Concat(lists...)), func(a, b Action) int { return strings.Compare(a.Name, b.Name) })
}

func find[T any](list []T, match func(T) bool) (found T, ok bool) {
	if i := slices.IndexFunc(list, match); i >= 0 {
		return list[i], true
	}
	return found, false
}

// Serves names the endpoints that c provides and requirer requires. An endpoint
// that an operator named for either side limits them; an empty name does not.
func (c Charm) Serves(requirer Charm, named ...string) (endpoints []string) {
	for _, e := range c.Endpoints {
		wanted, _ := requirer.Endpoint(e.Name)
		excluded := slices.ContainsFunc(named, func(name string) bool { return name != "" && name != e.Name })
		if e.Side == Provides && wanted.Side == Requires && !excluded {
			endpoints = append(endpoints, e.Name)
		}
	}
	return endpoints
}
