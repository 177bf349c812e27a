package ledger

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"coven/shared/spec"
)

// Storage is the Ceph that the cluster is connected to. It outlasts its relation
// and its options for as long as there are volumes.
type Storage struct {
	FSID       string   `json:"fsid"`
	Monitors   []string `json:"monitors"`
	Pool       string   `json:"pool"`
	FileSystem string   `json:"fileSystem"`
	// Provider is the unit that runs it, if it is ceph-dev.
	Provider Unit `json:"provider,omitempty"`
	// Source is a digest of what it was set up from.
	Source     string   `json:"source"`
	Controller CephUser `json:"controller"`
	Node       CephUser `json:"node"`
	// Generation counts the rotations that led to those two users. Each rotation makes new users.
	Generation int `json:"generation,omitempty"`
	// RotateTo is the generation that a rotation is to end with. It is zero if none is under way.
	RotateTo int `json:"rotateTo,omitempty"`
	// Former names the users of earlier generations that Ceph still has.
	Former []string `json:"former,omitempty"`
}

// OwnUsers reports whether Coven made the users, and so can replace them. Otherwise the operator or
// ceph-mon supplied one limited user for all the work.
func (s Storage) OwnUsers() bool { return s.Controller.Name != s.Node.Name }

// RotateStorageKeys returns s with new keys wanted. It changes nothing unless Coven made the users.
func RotateStorageKeys(s Storage) Storage {
	if s.OwnUsers() {
		s.RotateTo = s.Generation + 1
	}
	return s
}

// Rotating reports whether a rotation is under way. Once it has ended Ceph refuses the old keys, with
// one exception: a machine may go on using the old node key until its last mount with that key ends.
func (s Storage) Rotating() bool { return s.RotateTo > 0 }

// SourceOf is the Source of a connection that is set up from these options.
func (s Storage) SourceOf(options spec.Ceph) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, s.Monitors, s.Provider, options)))
}

// CephUser is a user of Ceph's, with its key out of sight.
type CephUser struct {
	Name string         `json:"name"`
	Key  spec.SecretRef `json:"key"`
}

// Fence shuts a lost node out of Ceph. It outlasts the node's grant.
type Fence struct {
	Unit      Unit         `json:"unit"`
	Node      string       `json:"node"`
	Addresses []netip.Addr `json:"addresses"`
	Since     Version      `json:"since"`
	// Shared is set if another node or a monitor has one of the addresses. Ceph then cannot
	// enforce the fence, and the volumes stay until it is spent.
	Shared bool `json:"shared,omitempty"`
	// Cleared is set once the machine of a removed unit is known to hold no mount.
	Cleared bool `json:"cleared,omitempty"`
}

var errOneCeph = errors.New("ceph-dev runs as one unit, and is not for production; for more, use a Ceph of your own")

func hasUnits(l Ledger, app string) bool {
	return slices.ContainsFunc(l.Grants, func(g Grant) bool { return g.Unit.App() == app })
}

// UsesCeph reports whether the nodes need the driver.
func (l Ledger) UsesCeph() bool { return l.Storage != nil || l.Spec.WantsCeph() }

// SecretRefs lists all the secrets that the ledger refers to.
func (l Ledger) SecretRefs() []spec.SecretRef {
	refs := slices.Concat(l.Spec.Refs(), spec.Spec{Applications: l.Held}.Refs(), l.Keys.Refs())
	for _, f := range l.Former {
		refs = append(refs, f.Ref)
	}
	if l.Storage != nil {
		refs = append(refs, l.Storage.Controller.Key, l.Storage.Node.Key)
	}
	return refs
}

// SetStorage returns the ledger with s as its Ceph. A nil s disconnects Ceph, and deletes all fences.
func SetStorage(l Ledger, s *Storage) (Ledger, error) {
	return revise(l, func(n *Ledger) error {
		if n.Storage = s; s == nil {
			n.Fences = nil
		}
		return nil
	})
}

// AddFence returns the ledger with the fence added, unless its unit is fenced already.
func AddFence(l Ledger, f Fence) (Ledger, error) {
	return revise(l, func(n *Ledger) error {
		if !slices.ContainsFunc(n.Fences, func(old Fence) bool { return old.Unit == f.Unit }) {
			f.Since = n.Version
			n.Fences = append(n.Fences, f)
		}
		return nil
	})
}

func clearFence(l *Ledger, unit Unit) error {
	if !l.IsRevoked(unit) {
		return fmt.Errorf("%s was not removed, so its own agent has its fence lifted; start its machine", unit)
	}
	for i, f := range l.Fences {
		l.Fences[i].Cleared = f.Cleared || f.Unit == unit
	}
	return nil
}

// LiftFence returns the ledger without the fence.
func LiftFence(l Ledger, f Fence) (Ledger, error) {
	return revise(l, func(n *Ledger) error {
		n.Fences = slices.DeleteFunc(n.Fences, func(old Fence) bool { return old.Since == f.Since })
		return nil
	})
}
