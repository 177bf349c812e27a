package relation

import (
	"fmt"
	"net/netip"
	"time"

	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/ledger"
)

// State is one of Juju's words for how a unit is doing.
type State string

// The states.
const (
	Error       State = "error"       // a step failed, and is being retried
	Blocked     State = "blocked"     // needs a person
	Maintenance State = "maintenance" // busy itself
	Waiting     State = "waiting"     // on something else
	Active      State = "active"
	Terminated  State = "terminated"
	Unknown     State = "unknown"
)

// BySeverity lists the states, the most severe first.
func BySeverity() []State {
	return []State{Error, Blocked, Maintenance, Waiting, Active, Terminated, Unknown}
}

// Status is a unit's report on itself.
type Status struct {
	State State `json:"state"`
	// Phase is where the unit stands, unless it is active.
	Phase   string    `json:"phase,omitempty"`
	Message string    `json:"message,omitempty"`
	Since   time.Time `json:"since"`
}

// Record is all that one unit publishes: its status and its side of each relation.
type Record struct {
	APIVersion string      `json:"apiVersion"`
	Unit       ledger.Unit `json:"unit"`
	Key        ledger.Key  `json:"key"`
	// Granted is the Since of the unit's grant. It tells a record that is ahead
	// of the reader's ledger from that of a removed unit.
	Granted ledger.Version `json:"granted"`
	// Counter orders the unit's records.
	Counter uint64 `json:"counter"`
	Status  Status `json:"status"`
	// Conditions is all that the unit's last pass found wrong. Read it through Health.
	Conditions health.List `json:"conditions,omitempty"`
	// Warnings is how records from before conditions have their warnings.
	Warnings []string `json:"warnings,omitempty"`
	// Applied is what workers and e2e units send back on kube-control, and what
	// masters tell their peers.
	Applied Applied     `json:"applied"`
	Peers   *PeersBag   `json:"peers,omitempty"`
	Control *ControlBag `json:"kube-control,omitempty"`
	CNI     *CNIBag     `json:"cni,omitempty"`
	Ceph    *CephBag    `json:"ceph-client,omitempty"`
	Rollout *RolloutBag `json:"rollout,omitempty"`
	// Runtimes names the extra runtimes that a node's containerd has, and whose programs are installed.
	Runtimes []string    `json:"runtimes,omitempty"`
	Backups  *BackupsBag `json:"backups,omitempty"`
	// Idle is set by an e2e unit between runs, when it needs no rights in Kubernetes.
	Idle bool `json:"idle,omitempty"`
	// Keys is nil if the agent is too old to follow a rotation.
	Keys *KeysBag `json:"keys,omitempty"`
}

// KeysBag is a unit's side of a rotation of keys.
type KeysBag struct {
	// Step is the last one whose keys the agent holds and gossips with.
	Step uint64 `json:"step,omitempty"`
	// PodsAt is the last step at which a node's pods all had the new tokens and authority. Until then StalePods names one that has not.
	PodsAt    uint64 `json:"pods-at,omitempty"`
	StalePods string `json:"stale-pods,omitempty"`
}

// Applied is what a unit runs.
type Applied struct {
	// Revision is the last spec that the unit carried out in full.
	Revision   uint64 `json:"revision"`
	Agent      string `json:"agent-version"`
	Kubernetes string `json:"kubernetes-version,omitempty"`
	// KnowsPolicies is set by every agent of a Coven that can enforce NetworkPolicies. A refresh names the
	// policies while a node lacks it.
	KnowsPolicies bool `json:"knows-policies,omitempty"`
	// OnTrial is set while a refresh may still put the unit's previous agent back.
	OnTrial bool `json:"on-trial,omitempty"`
}

// Membership is a master's place in etcd.
type Membership string

// The kinds of membership.
const (
	NoMember Membership = "none"
	Learner  Membership = "learner"
	Voter    Membership = "voter"
)

// PeersBag is a master's side of the peers relation.
type PeersBag struct {
	Cluster ledger.Identity `json:"cluster"`
	Address netip.Addr      `json:"address"`
	Etcd    Membership      `json:"etcd-member"`
	// Term is not zero on the leader. It grows with each election, so a master
	// that died leading does not outrank its successor.
	Term int64 `json:"leader-term,omitempty"`
	// Departures is the leader's report on the removals under way.
	Departures []Progress `json:"departures,omitempty"`
	Rollout    Waits      `json:"rollout,omitzero"`
}

// Progress is the leader's message on what holds up one unit's removal, or the drain for its turn.
type Progress struct {
	Unit    ledger.Unit `json:"unit"`
	Message string      `json:"message"`
}

// ControlBag is a master's side of the kube-control relation.
type ControlBag struct {
	APIEndpoint netip.AddrPort `json:"api-endpoint"`
	CA          string         `json:"ca-certificate"`
	DNSAddress  netip.Addr     `json:"dns-address"`
	DNSDomain   string         `json:"dns-domain"`
}

// CNIBag is a node's side of the cni relation.
type CNIBag struct {
	Subnet  netip.Prefix `json:"pod-subnet"`
	Address netip.Addr   `json:"tunnel-address"`
	MTU     int          `json:"mtu"`
	// Address6 is a dual-stack node's own IPv6 address. The node chooses it, so no grant backs it.
	Address6 netip.Addr `json:"ipv6-address,omitzero"`
}

// CephBag is a unit's side of the ceph-client relation.
type CephBag struct {
	// Monitors is ceph-dev's word that it serves.
	Monitors []string `json:"monitors,omitempty"`
	// AdminGeneration is the last rotation for which ceph-dev has replaced its administrator's key.
	AdminGeneration int `json:"adminGeneration,omitempty"`

	// Health and Capacity are a master's, as status shows them.
	Health   string `json:"health,omitempty"`
	Capacity string `json:"capacity,omitempty"`
	// RotationNeeds is set by the leader if it cannot replace the keys. It has the cause and the fix.
	RotationNeeds string `json:"rotationNeeds,omitempty"`

	// Address is a node's, as Ceph sees it, and Clients how it attaches volumes.
	Address netip.Addr `json:"address,omitzero"`
	Clients string     `json:"clients,omitempty"`
	// Dropped is the fence for which the node has dropped its mounts.
	Dropped ledger.Version `json:"dropped,omitzero"`
	// User is the Ceph user of the node's next mount. OtherUsers are those of its earlier mounts.
	User       string   `json:"user,omitempty"`
	OtherUsers []string `json:"otherUsers,omitempty"`
	// StaleLocks are those that the node asks the leader to break.
	StaleLocks []StaleLock `json:"staleLocks,omitempty"`
}

// StaleLock is the lock of a client that has gone, on an image that a node is about to mount.
type StaleLock struct {
	Handle string `json:"handle"`
	Client string `json:"client"`
}

// within drops what the record claims beyond its grant.
func (r Record) within(g ledger.Grant) Record {
	if g.Role != catalog.Master {
		r.Peers, r.Control, r.Backups = nil, nil, nil
	}
	if r.CNI != nil && (!g.Role.IsNode() || r.CNI.Subnet != g.Subnet || r.CNI.Address != g.Address) {
		r.CNI = nil
	}
	return r
}

// RolloutBag is a node's side of the rollout.
type RolloutBag struct {
	// Running is the last setup that proved good.
	Running ledger.Setup `json:"running"`
	// Healthy is set while the node's components are.
	Healthy bool `json:"healthy"`
	// Serving is the step of the keys with which a master's control plane is healthy.
	Serving uint64 `json:"serving,omitempty"`
	// Staged is the spec's payload, once the node has verified it and imported its images.
	Staged string `json:"staged,omitempty"`
	// Assessed is the revision that Wants answers. On a master that was never healthy, it is the one that the control plane runs on.
	Assessed uint64       `json:"assessed,omitempty"`
	Wants    *ledger.Step `json:"wants,omitempty"`
	// Ended is the Since of the node's last turn. Failure is why it went back, if it did.
	Ended   ledger.Version `json:"ended,omitzero"`
	Failure string         `json:"failure,omitempty"`
}

// Waits is the leader's report of what a rollout waits for. Every waiting node copies Obstacle into its
// status, so an Obstacle that changed with each turn would have all of them gossip again.
type Waits struct {
	Obstacle string     `json:"obstacle,omitempty"`
	Addons   string     `json:"addons,omitempty"`
	Turns    []Progress `json:"turns,omitempty"`
	Keys     KeysWait   `json:"keys,omitzero"`
}

// KeysWait is what a rotation of keys waits for.
type KeysWait struct {
	Cause string `json:"cause,omitempty"`
	// Fix is set if the wait may not end by itself.
	Fix string `json:"fix,omitempty"`
}

// Brief shortens an error for a Progress, so that the leader's record stays within MaxRecordBytes.
// It is empty for nil.
func Brief(err error) string {
	if err == nil {
		return ""
	}
	return fmt.Sprintf("%.400s", err)
}
