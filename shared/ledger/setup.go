package ledger

import "coven/shared/spec"

// Setup is what a node's files are rendered from. It follows the ledger's spec
// one step at a time, as the node gets its turns.
type Setup struct {
	// Revision is that of the spec whose options hold.
	Revision uint64 `json:"revision"`
	Payloads
	// Renewal counts the renewals of the node's certificates.
	Renewal int `json:"renewal,omitempty"`
}

// Payloads names the payload that each part of a node comes from. They differ
// only during an upgrade, which moves them in this order.
type Payloads struct {
	Etcd string `json:"etcd"`
	// ControlPlane is that of the API server and the certificates.
	ControlPlane string `json:"controlPlane"`
	// Controllers is that of the controller manager and the scheduler.
	Controllers string `json:"controllers"`
	Node        string `json:"node"`
}

// List has the IDs, with repeats.
func (p Payloads) List() []string { return []string{p.Etcd, p.ControlPlane, p.Controllers, p.Node} }

// SetupOf is the setup of a node that follows s in everything.
func SetupOf(s spec.Spec) Setup {
	return Setup{Revision: s.Revision, Payloads: Payloads{s.Payload, s.Payload, s.Payload, s.Payload}}
}

// Follows reports whether the setups differ in nothing but their certificates.
func (s Setup) Follows(other Setup) bool {
	return s.Revision == other.Revision && s.Payloads == other.Payloads
}
