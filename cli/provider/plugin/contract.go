// Package plugin is the contract with the programs, named coven-provider-NAME,
// that make machines in a cloud. docs/providers.md words it for their authors.
package plugin

import (
	"net/netip"

	"coven/cli/provider"
)

const (
	// Prefix and a provider's name make the name of its program.
	Prefix = "coven-provider-"
	// Version is that of the contract. A program refuses one that it does not know.
	Version = 1
)

// Verb is the program's only argument.
type Verb string

// The verbs. Each is safe to repeat, and to run beside any other.
const (
	Create  Verb = "create"
	List    Verb = "list"
	Destroy Verb = "destroy"
)

// Model says whose machines a request is about.
type Model struct {
	Name string `json:"name"`
	// Tag is eight hexadecimal digits that tell the model from others of its name.
	Tag string `json:"tag"`
	// Dir is a folder for the program's own state. It exists, and goes with the model.
	Dir string `json:"dir"`
	// Project is the cloud project or account to use, if the operator named one.
	Project string `json:"project,omitempty"`
	// Offline asks for machines with no way to the internet.
	Offline bool `json:"offline,omitempty"`
}

// Request is the program's standard input.
type Request struct {
	Version int   `json:"version"`
	Model   Model `json:"model"`
	// Machine is what Create is to make.
	Machine *Order `json:"machine,omitempty"`
	// ID is the machine that Destroy is to delete, unless All is set.
	ID string `json:"id,omitempty"`
	// All has Destroy delete all that was made for the model.
	All bool `json:"all,omitempty"`
}

// Order describes a machine to make.
type Order struct {
	ID          string               `json:"id"`
	Hostname    string               `json:"hostname"`
	Constraints provider.Constraints `json:"constraints"`
	// AuthorizedKey is a public key, as a line of authorized_keys, that must be let in.
	AuthorizedKey string `json:"authorizedKey"`
}

// Answer is the program's standard output: the machine that Create made, all
// that List found, and none after Destroy.
type Answer struct {
	Machines []Machine `json:"machines"`
}

// Machine is one that the program made. It may still be booting.
type Machine struct {
	ID string `json:"id"`
	// Address is the IPv4 address, on one of its own links, at which the others reach it.
	Address netip.Addr `json:"address"`
	SSH     Login      `json:"ssh"`
}

// Login is how the operator reaches a machine. User is root, or has sudo with no password.
type Login struct {
	Host string `json:"host"`
	Port uint16 `json:"port,omitempty"`
	User string `json:"user"`
	// HostKeys are the machine's public keys, each as "TYPE BASE64". Without any,
	// the key that the machine first shows is trusted.
	HostKeys []string `json:"hostKeys,omitempty"`
}
