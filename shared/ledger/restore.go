package ledger

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// Restoration is what a restore changes in the newest ledger that anyone has.
type Restoration struct {
	// Saved is the ledger in the data that is restored.
	Saved Ledger
	// Holds reports whether the value of a secret is at hand.
	Holds func(spec.SecretRef) bool
	// Keys makes the keys that only lost masters held, and those that Replace names.
	Keys    KeyMaker
	Replace catalog.KeyKinds
	Now     time.Time
	// EtcdID is that of the etcd which the data is restored into.
	EtcdID uint64
	Lost   []Unit
	Admit  []Enrolment
	// Self is the master that gets the data. NeverHealthy is set if Self has no last good setup to go back to, as on a new machine.
	Self         Unit
	NeverHealthy bool
	// Fences are for lost nodes whose records tell the address at which Ceph sees them. Others are fenced at their granted address.
	Fences []Fence
	// Operator is added, unless it is zero.
	Operator Key
	// Subnets are those of the new machines, if their provider made their network.
	Subnets []netip.Prefix
}

// Restore returns the first ledger of the next epoch, with notes on what it could
// not keep. All that l decided after the data was saved stands, its spec
// included: the survivors run that spec, and would restart for any other.
func Restore(l Ledger, r Restoration) (n Ledger, notes []string, err error) {
	if !r.Saved.Founded() || r.Saved.ClusterID() != l.ClusterID() {
		return l, nil, errors.New("the data is that of another cluster")
	}
	if r.Saved.Version.Compare(l.Version) > 0 {
		l = r.Saved
	}
	n = l
	n.Version.Epoch++
	n, err = revise(n, func(n *Ledger) error {
		n.Cluster.EtcdID, n.Cluster.Replaces = r.EtcdID, n.Cluster.EtcdID
		n.Access.LastSerial = serialAfterRestore(n.Access.LastSerial, r.Now)
		if err := addOperator(n, r.Operator, Stamp{}); err != nil {
			return err
		}
		// A new master has no last good setup to go back to.
		if doubt := doubtAboutMasters(l, r); doubt != "" {
			if good, changed := lastGoodMaster(l); len(changed) > 0 {
				n.Spec.Applications[l.Spec.MasterApp()] = good
				notes = append(notes, doubt+", so the masters get their last good options back: "+strings.Join(changed, ", "))
			}
		}
		notes = append(notes, dropLostSecrets(n, r)...)
		moved, moves := n.SpecIn(r.Subnets)
		lostKeys, err := restoreKeys(n, r)
		n.Spec, notes = moved, slices.Concat(notes, moves, lostKeys)
		return err
	})
	for _, f := range r.Fences {
		if err == nil && n.Storage != nil {
			n, err = AddFence(n, f)
		}
	}
	for _, unit := range r.Lost {
		if err == nil {
			n, err = revokeLost(n, unit)
		}
	}
	if err == nil {
		n, err = revise(n, func(n *Ledger) error { return admitReplacements(n, r.Admit) })
	}
	if err != nil {
		return l, nil, err
	}
	if !slices.ContainsFunc(n.Masters(), Grant.Alive) {
		// Juju has let go of a departing unit, and would take its machine away.
		i, granted := indexOf(n, r.Self)
		if !granted || n.Juju {
			return l, nil, errors.New("no master would stay")
		}
		n.Grants[i].Removal, n.Grants[i].Drained = "", false
		notes = append(notes, fmt.Sprintf("the removal of %s is called off, since no other master is left", r.Self))
	}
	n.Spec.Revision = l.Spec.Revision + 1
	lost := func(ref spec.SecretRef) bool { return !r.Holds(ref) }
	n.Former = slices.DeleteFunc(slices.Clone(n.Former), func(f FormerSecret) bool { return lost(f.Ref) })
	// Held options whose secrets are lost can be dropped, since Juju sends them again on its next hook.
	if slices.ContainsFunc(spec.Spec{Applications: n.Held}.Refs(), lost) {
		n.Held = nil
	}
	n = WithoutRollout(n)
	// A change that broke a unit is not tried again unasked.
	if h, halted := l.Halted(); halted && !n.IsRevoked(h.Unit) && n.Spec.Applications[h.Unit.App()].Equal(l.Spec.Applications[h.Unit.App()]) {
		h.Revision = n.Spec.Revision
		n.Rollout.Halt = h
	}
	// Surviving masters may be in the middle of a rollout. The add-ons keep their last good state,
	// so that they get the new spec only after those masters.
	if slices.ContainsFunc(n.Masters(), func(g Grant) bool { _, was := l.Grant(g.Unit); return was && g.Alive() }) {
		n.Rollout.Addons = l.Rollout.Addons
	}
	by, _ := OperatorWith(n, r.Operator)
	n.Opening = EventOf(l, n, Stamp{By: by.Name})
	n.Opening.Changes = slices.Insert(n.Opening.Changes, 0, "restore the cluster's data")
	return n, notes, nil
}

// doubtAboutMasters says why the masters' newest options may not work, or "". A
// change that stopped etcd's writes also kept its own halt from being committed.
func doubtAboutMasters(l Ledger, r Restoration) string {
	if h, halted := l.Halted(); halted && h.Unit.App() == l.Spec.MasterApp() {
		return fmt.Sprintf("revision %d had halted on %s", h.Revision, h.Unit)
	}
	for _, t := range l.Rollout.Turns {
		if t.Unit.App() == l.Spec.MasterApp() && !t.OnlyRenews() && slices.Contains(r.Lost, t.Unit) {
			return fmt.Sprintf("%s was lost while it tried revision %d", t.Unit, t.To.Revision)
		}
	}
	// This master has no last good setup to go back to. If the newest options kept its etcd
	// from starting, no change could be committed to correct them.
	if r.NeverHealthy {
		return fmt.Sprintf("the rollout of revision %d had not finished", l.Spec.Revision)
	}
	return ""
}

// lastGoodMaster returns the masters' options that last passed a trial, and names those that differ now.
// The extra manifests stay as they are, since going back would delete objects, and so do the ranges.
func lastGoodMaster(l Ledger) (good spec.Application, changed []string) {
	now := l.Spec.Applications[l.Spec.MasterApp()].Complete()
	good = l.Rollout.Addons.Master.WithRangesOf(now).WithManifestsOf(now)
	for _, o := range catalog.ForRole(now.Role).Options {
		if good.Options[o.Name] != now.Options[o.Name] {
			changed = append(changed, o.Name)
		}
	}
	return good, changed
}

// dropLostSecrets takes back what was set with a secret that only the lost masters held.
func dropLostSecrets(l *Ledger, r Restoration) (notes []string) {
	for _, name := range slices.Sorted(maps.Keys(l.Spec.Applications)) {
		app := l.Spec.Applications[name]
		saved, existed := r.Saved.Spec.Applications[name]
		app.Options = maps.Clone(app.Options)
		before := len(notes)
		for _, o := range app.Declared() {
			value, old := app.Options[o.Name], saved.Options[o.Name]
			if !o.Secret || value == "" || r.Holds(spec.SecretRef(value)) {
				continue
			}
			// The saved data has this set's objects, and an empty value would delete them. So the set waits for its value.
			if old != "" && !r.Holds(spec.SecretRef(old)) && catalog.IsSet(o.Name) {
				old = value
			} else if old != "" && !r.Holds(spec.SecretRef(old)) {
				old = ""
			}
			if app.Options[o.Name] = old; old == "" && catalog.IsNamedSet(o.Name) {
				delete(app.Options, o.Name)
			}
			notes = append(notes, fmt.Sprintf("the latest value of option %s of %s is lost; set it again", o.Name, name))
		}
		if len(notes) > before && existed && len(app.Complete().Check(name)) > 0 {
			app = saved.WithRangesOf(app)
			notes = append(notes, fmt.Sprintf("the other options of %s need that value, so all of them are as they were saved", name))
		}
		l.Spec.Applications[name] = app
	}
	usable := func(s *Storage) bool { return s == nil || r.Holds(s.Controller.Key) && r.Holds(s.Node.Key) }
	if !usable(l.Storage) {
		// The leader connects anew, if the spec still asks for Ceph. After a rotation the saved keys
		// are retired, and it reads the newest from Ceph.
		if l.Storage.Generation == 0 && !l.Storage.Rotating() {
			if l.Storage = r.Saved.Storage; l.Storage == nil || !usable(l.Storage) {
				l.Storage, l.Fences = nil, nil
			}
		}
		notes = append(notes, "the latest keys to Ceph are lost, so the masters fetch them again")
	}
	return notes
}

// revokeLost revokes a unit that cannot be drained. Its machine may still be running and
// writing to Ceph, so it is fenced before its volumes can move.
func revokeLost(l Ledger, unit Unit) (n Ledger, err error) {
	if g, granted := l.Grant(unit); granted && g.Role.IsNode() && l.Storage != nil {
		if l, err = AddFence(l, Fence{Unit: unit, Node: g.Node, Addresses: []netip.Addr{g.Address}}); err != nil {
			return l, err
		}
	}
	return Revoke(l, unit)
}

// admitReplacements takes the numbers too, since no master was there to reserve them.
func admitReplacements(l *Ledger, units []Enrolment) error {
	taken := maps.Clone(l.NextUnit)
	for _, e := range units {
		app := e.Unit.App()
		if !l.Juju && e.Unit.Number() < taken[app] {
			return fmt.Errorf("cannot admit %s: its number was given out before", e.Unit)
		}
		l.NextUnit[app] = max(l.NextUnit[app], e.Unit.Number()+1)
		if machine, err := strconv.Atoi(e.Machine); err == nil {
			l.NextMachine = max(l.NextMachine, machine+1)
		}
		if err := admit(l, e); err != nil {
			return err
		}
	}
	return nil
}

// ReusedNodeNames lists the node names that have passed to other units since an earlier ledger.
// A restore deletes those Nodes from the snapshot, since they describe the old machines. It lists
// those of forgotten units too, since no leader would know to delete them.
func ReusedNodeNames(l Ledger, since Ledger) (nodes []string) {
	for _, g := range l.Nodes() {
		if slices.ContainsFunc(since.Grants, func(old Grant) bool { return old.Node == g.Node && old.Unit != g.Unit }) {
			nodes = append(nodes, g.Node)
		}
	}
	for _, old := range since.Nodes() {
		if _, reused := l.NodeNamed(old.Node); !reused && l.IsRevoked(old.Unit) && !isListedAsRevoked(l, old.Unit) {
			nodes = append(nodes, old.Node)
		}
	}
	return nodes
}

// Latest picks the ledger that the next change starts from: l, which etcd holds, or one
// that was known before etcd was read. Only committed ledgers are ever signed, so if
// the known one is newer, etcd has gone back in time, as when a machine is reverted.
func Latest(l Ledger, known Ledger) (Ledger, error) {
	switch {
	case known.Version.Compare(l.Version) <= 0 && l.Keys.Signers.Extends(known.Keys.Signers):
		return l, nil
	case known.Cluster != l.Cluster:
		return l, errors.New("this master's etcd holds the data from before the last restore")
	}
	return known, known.Understood()
}
