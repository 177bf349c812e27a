package ledger

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// Rollout is the ledger's part in bringing the spec to the nodes. It is all
// that a new leader needs to go on.
type Rollout struct {
	Turns []Turn `json:"turns,omitempty"`
	// Halt counts only while the spec is at its revision.
	Halt Halt `json:"halt,omitzero"`
	// Earlier is the halt of a revision that was in force when a renewal's took its place.
	Earlier Halt `json:"earlierHalt,omitzero"`
	// Addons is what the add-ons were last rolled out from, and Trial what is being tried.
	Addons Addons  `json:"addons"`
	Trial  *Addons `json:"trial,omitempty"`
}

// Step is a move that a node needs a turn for.
type Step struct {
	From     Setup    `json:"from"`
	To       Setup    `json:"to"`
	Restarts []string `json:"restarts,omitempty"`
	// Drain is why the node's pods must go first, if they must.
	Drain string `json:"drain,omitempty"`
}

// OnlyRenews reports whether the step changes nothing but certificates and keys.
func (s Step) OnlyRenews() bool { return s.From.Follows(s.To) }

// Turn lets a node take a step. It ends by the node's health, its rollback or
// its removal, and never by a timeout: a silent node may be half way.
type Turn struct {
	Unit Unit `json:"unit"`
	Step
	// Since tells the turn from all others.
	Since Version `json:"since"`
	// DrainBy is set until the node is drained, and the node waits for that.
	DrainBy time.Time `json:"drainBy,omitzero"`
}

// Halt is why a rollout goes no further.
type Halt struct {
	Revision uint64 `json:"revision"`
	Unit     Unit   `json:"unit"`
	Cause    string `json:"cause"`
	// Renewal is set if renewing certificates failed, which stops that in the unit's application.
	Renewal bool `json:"renewal,omitempty"`
	// Upgrade is set if it was a step to another payload, which no rollback undoes.
	Upgrade bool `json:"upgrade,omitempty"`
}

// Addons is what the add-ons are rendered from. After one add-on has failed a
// trial, it holds that add-on's old options and the others' new ones.
type Addons struct {
	Payload string           `json:"payload"`
	Master  spec.Application `json:"master"`
	// Upgraded has, by name, the payload of each add-on that passed an upgrade which another add-on failed.
	Upgraded map[string]string `json:"upgraded,omitempty"`
	// AsInSpec lists the options that a signed ledger leaves out of Master, since they
	// have the spec's values. Opening the ledger puts them back, and clears this.
	AsInSpec []string `json:"asInSpec,omitempty"`
}

// AddonsOf returns the parts of a spec that the add-ons are rendered from: its payload and the masters' options.
func AddonsOf(s spec.Spec) Addons {
	return Addons{Payload: s.Payload, Master: s.Applications[s.MasterApp()]}
}

// Equal compares two states of the add-ons, with missing options filled in on both sides. It ignores
// options that only a newer Coven knows, since their defaults are unknown here.
func (a Addons) Equal(other Addons) bool {
	return a.Payload == other.Payload && maps.Equal(a.Upgraded, other.Upgraded) && knownPart(a.Master).Equal(knownPart(other.Master))
}

// PayloadOf is the ID of the payload that an add-on comes from.
func (a Addons) PayloadOf(name string) string { return cmp.Or(a.Upgraded[name], a.Payload) }

// AddonPayloads lists the payloads of the add-ons' last good state and of their trial, with repeats.
func (r Rollout) AddonPayloads() (ids []string) {
	for _, a := range []Addons{r.Addons, r.Applied()} {
		ids = slices.AppendSeq(append(ids, a.Payload), maps.Values(a.Upgraded))
	}
	return ids
}

// Spec is a spec that holds only this.
func (a Addons) Spec() spec.Spec {
	return spec.Spec{Payload: a.Payload, Applications: map[string]spec.Application{string(catalog.Master): a.Master}}
}

// AddonOptions returns the options of the add-ons in a state. Ceph counts until it is disconnected.
func (l Ledger) AddonOptions(state Addons) spec.Addons {
	options := state.Spec().Addons()
	options.Ceph = l.UsesCeph()
	return options
}

// Applied is what the add-ons are to be at this moment.
func (r Rollout) Applied() Addons {
	if r.Trial != nil {
		return *r.Trial
	}
	return r.Addons
}

// carryHalt keeps a halt in force over a revision that could not have mended its cause.
func carryHalt(l *Ledger, old Ledger) {
	h, halted := old.Halted()
	same := func(app string) bool { return l.Spec.Applications[app].Equal(old.Spec.Applications[app]) }
	// An add-on may have failed for lack of an image that is loaded now.
	sameImages := slices.Equal(l.Spec.LoadedForAddons(), old.Spec.LoadedForAddons())
	if halted && l.Rollout.Halt == h && l.Spec.Payload == old.Spec.Payload && sameImages && same(h.Unit.App()) && same(l.Spec.MasterApp()) {
		l.Rollout.Halt.Revision = l.Spec.Revision
	}
}

// Turn returns the unit's turn.
func (l Ledger) Turn(unit Unit) (Turn, bool) {
	if i := slices.IndexFunc(l.Rollout.Turns, func(t Turn) bool { return t.Unit == unit }); i >= 0 {
		return l.Rollout.Turns[i], true
	}
	return Turn{}, false
}

// Halted returns the halt that is in force.
func (l Ledger) Halted() (Halt, bool) {
	if h := l.Rollout.Halt; h.Cause != "" && h.Revision == l.Spec.Revision {
		return h, true
	}
	return Halt{}, false
}

// HaltAdvice words a halt, with the ways on.
func HaltAdvice(l Ledger, h Halt) string {
	master := l.Spec.MasterApp() + "/leader"
	advice := fmt.Sprintf("revision %d halted: %s; mend that and run: %s", h.Revision, h.Cause, l.Command("run "+master+" "+catalog.ActResumeRollout))
	switch {
	case h.Renewal || h.Upgrade:
		return advice
	case l.Juju:
		return advice + "; or go back with: " + l.Command("run "+master+" "+catalog.ActRollback)
	}
	return advice + "; or go back with: " + l.Command("rollback")
}

// WithoutRollout returns the ledger as if its spec had just been deployed.
func WithoutRollout(l Ledger) Ledger {
	l.Rollout = Rollout{Addons: AddonsOf(l.Spec)}
	return l
}

// EditRollout returns the ledger after an edit of its rollout.
func EditRollout(l Ledger, edit func(*Rollout)) (Ledger, error) {
	return revise(l, func(n *Ledger) error { edit(&n.Rollout); return nil })
}

// Put adds a turn, or replaces its unit's.
func (r *Rollout) Put(t Turn) {
	r.End(t.Unit)
	r.Turns = append(r.Turns, t)
}

// End takes a unit's turn away.
func (r *Rollout) End(unit Unit) {
	if r.Turns = slices.DeleteFunc(r.Turns, func(t Turn) bool { return t.Unit == unit }); len(r.Turns) == 0 {
		r.Turns = nil
	}
}

// Stop puts a halt in force, unless it is zero.
func (r *Rollout) Stop(h Halt) {
	switch {
	case h.Cause == "":
		return
	case !h.Renewal || r.Halt.Revision != h.Revision:
		r.Earlier = Halt{}
	case !r.Halt.Renewal:
		r.Earlier = r.Halt
	}
	r.Halt = h
}

// resumeRenewals ends the halt of a renewal. A revision that had halted before stays halted.
func (r *Rollout) resumeRenewals() {
	if r.Earlier.Cause != "" {
		r.Earlier.Revision = r.Halt.Revision
	}
	r.Halt, r.Earlier = r.Earlier, Halt{}
}

// ErrChanged refuses a decision that was made on a ledger which has been replaced since.
var ErrChanged = errors.New("the ledger has just changed")

// RolloutChange edits the rollout, but only in the ledger on which the edit was decided.
func RolloutChange(decidedOn Version, edit func(*Rollout)) Change {
	return func(l Ledger) (Ledger, error) {
		if l.Version != decidedOn {
			return l, ErrChanged
		}
		return EditRollout(l, edit)
	}
}

// Setup is what a node's files are rendered from. It follows the ledger's spec
// one step at a time, as the node gets its turns.
type Setup struct {
	// Revision is that of the spec whose options hold.
	Revision uint64 `json:"revision"`
	Payloads
	// Renewal counts the renewals of the node's certificates.
	Renewal int `json:"renewal,omitempty"`
	// Keys is the step of the cluster's keys that the node has taken.
	Keys uint64 `json:"keys,omitempty"`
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

// Follows reports whether the setups differ in nothing but their certificates and keys.
func (s Setup) Follows(other Setup) bool {
	return s.Revision == other.Revision && s.Payloads == other.Payloads
}
