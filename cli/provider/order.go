package provider

import (
	"net/netip"

	"coven/cli/progress"
	"coven/shared/catalog"
	"coven/shared/install"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/spec"
)

// HostPrefix starts a placement, or a machine's Login, that names a host.
const HostPrefix = "ssh:"

// Host is a machine that the operator has.
type Host struct {
	Target Target
	// App, if set, is the application that the host is kept for.
	App string
	// Address, if set, is the one of its addresses that the cluster uses.
	Address netip.Addr
}

// Source is where a command's new machines come from.
type Source struct {
	// Provider is empty for the model's own, or in a new model for what Hosts implies.
	Provider string
	Hosts    []Host
	// SSHConfig, if set, replaces ~/.ssh/config for the model from now on.
	SSHConfig string
	// AcceptNew trusts hosts that known_hosts does not list.
	AcceptNew bool
}

// Unit is a unit that is to run on an ordered machine.
type Unit struct {
	Name ledger.Unit
	Role catalog.Role
}

// Order asks for one machine: the Host if that is set, else one that Cloud makes, else
// a new one of the model's own provider, and otherwise the empty machine of that ID.
type Order struct {
	ID    string
	Units []Unit
	// New is set unless the model has the machine already.
	New bool
	Host
	// AcceptNew trusts a host that known_hosts does not list.
	AcceptNew bool
	// Cloud names the provider's program that makes the machine.
	Cloud       string
	Hostname    string
	Constraints Constraints
}

// Member is a unit that the model has already.
type Member struct {
	ledger.Grant
	// Answers is set if its agent is in reach.
	Answers bool
}

// Batch is the machines that one command adds, and what they are to run.
type Batch struct {
	Orders  []Order
	Source  Source
	Spec    spec.Spec
	Payload *payload.Payload
	Agents  map[catalog.Role]install.Program
	// Members are the units that the new machines must reach, and must not clash with.
	Members []Member
	// Machines enters every machine of the model, whichever provider has it.
	Machines Executor
	Progress progress.Reporter
}

// Provisioned is what Provision did for one unit.
type Provisioned struct {
	// Err says why the unit's machine is left out.
	Err error
	// Optional is set if the others go on without the machine, should it fail later.
	Optional bool
	// HasAgent and HasPayload say what need not be copied to the machine.
	HasAgent, HasPayload bool
}

// Constraints are the least that a new machine must have. Zero leaves it to the provider.
type Constraints struct {
	// Arch is amd64 or arm64.
	Arch        string `json:"arch,omitempty"`
	Cores       uint64 `json:"cores,omitempty"`
	MemMiB      uint64 `json:"memMiB,omitempty"`
	RootDiskMiB uint64 `json:"rootDiskMiB,omitempty"`
	// Other holds the rest of Juju's constraints as they were written, such as instance-type.
	Other map[string]string `json:"other,omitempty"`
}
