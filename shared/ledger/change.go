package ledger

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// Proposal is a change that a front end asks of the masters.
type Proposal struct {
	// Base, if set, is the revision of the spec that the proposal was made from. The proposal
	// is refused if it would change any other revision, so that it overwrites nobody's change.
	Base uint64 `json:"base,omitempty"`
	Edit *Edit  `json:"edit,omitempty"`
	// Upgrade is the ID of a payload.
	Upgrade string `json:"upgrade,omitempty"`
	// Release applies what is held, and Resume ends a halt.
	Release bool `json:"release,omitempty"`
	Resume  bool `json:"resume,omitempty"`
	// Hold has Configure wait for a release under Juju, whatever hold-changes says.
	Hold bool `json:"hold,omitempty"`
	// Planned, if set, is the PlanID of the ledger that the proposal was made from.
	Planned string `json:"planned,omitempty"`

	Configure *Configuration `json:"configure,omitempty"`
	Reserve   *Reservation   `json:"reserve,omitempty"`
	Admit     []Enrolment    `json:"admit,omitempty"`
	Depart    *Departure     `json:"depart,omitempty"`
	Move      *Move          `json:"move,omitempty"`
	Relate    *spec.Relation `json:"relate,omitempty"`
	Unrelate  *spec.Relation `json:"unrelate,omitempty"`
	Load      *spec.Image    `json:"load,omitempty"`
	// Unload takes image names out of the spec.
	Unload []string `json:"unload,omitempty"`
	// Clear says that the machine of a removed unit holds no Ceph mount.
	Clear Unit `json:"clear,omitempty"`
	// Stay calls off the removal of units that are still being drained.
	Stay []Unit `json:"stay,omitempty"`
	// Remove takes an application that has no units out of the spec.
	Remove string `json:"remove,omitempty"`
	// FromBundle replaces the ledger's FromBundle, for the applications that it lists.
	FromBundle OptionNames `json:"fromBundle,omitempty"`
	// Secrets are the values of the secret options.
	Secrets spec.Secrets `json:"secrets,omitempty"`
}

// Departure starts the removal of units.
type Departure struct {
	Units []Unit `json:"units"`
	Force bool   `json:"force,omitempty"`
}

// Move gives a unit's grant a new address.
type Move struct {
	Unit    Unit       `json:"unit"`
	Address netip.Addr `json:"address"`
}

// New makes a model's first ledger. The first master among the units is
// the founder.
func New(model string, s spec.Spec, operator Key, units []Enrolment, machines int) (Ledger, error) {
	return first(Ledger{Model: model, Spec: s, Operators: []Key{operator}, NextMachine: machines}, units)
}

// NewForJuju makes the first ledger of a model that Juju operates. It has no
// operator's key: the masters' charms propose through their own agents.
func NewForJuju(model string, s spec.Spec, founder Enrolment) (Ledger, error) {
	l, err := first(Ledger{Model: model, Spec: s, Juju: true}, []Enrolment{founder})
	l.Opening.By = ByJuju
	return l, err
}

func first(l Ledger, units []Enrolment) (Ledger, error) {
	l.APIVersion, l.Version, l.Spec.Revision, l.NextUnit = APIVersion, Version{Epoch: 1, Revision: 1}, 1, map[string]int{}
	if err := errors.Join(l.Spec.Validate(), l.Spec.CheckSealed(), l.Spec.CheckMaxPods(spec.Spec{})); err != nil {
		return Ledger{}, err
	}
	for _, e := range units {
		l.NextUnit[e.Unit.App()] = max(l.NextUnit[e.Unit.App()], e.Unit.Number()+1)
		if err := admit(&l, e); err != nil {
			return Ledger{}, err
		}
	}
	masters := l.Masters()
	if len(masters) == 0 {
		return Ledger{}, errors.New("a model needs a master")
	}
	l.Founder = masters[0].Key
	l.Access.SharedRemoved = true
	l.Opening = EventOf(Ledger{}, l, Stamp{})
	l = WithoutRollout(l)
	return l, checkRoom(l, Ledger{})
}

// revise returns the ledger after edit, at the next revision. If edit changes
// nothing the revision stays, so a proposal is safe to repeat.
func revise(l Ledger, edit func(*Ledger) error) (Ledger, error) {
	n := l
	n.Version.Revision++
	n.Grants, n.Revoked, n.NextUnit = slices.Clone(l.Grants), slices.Clone(l.Revoked), maps.Clone(l.NextUnit)
	n.Spec.Relations, n.Spec.Images = slices.Clone(l.Spec.Relations), slices.Clone(l.Spec.Images)
	n.Spec.Applications, n.Fences = maps.Clone(l.Spec.Applications), slices.Clone(l.Fences)
	n.Rollout.Turns, n.Held = slices.Clone(l.Rollout.Turns), maps.Clone(l.Held)
	if err := edit(&n); err != nil {
		return l, err
	}
	if !reflect.DeepEqual(n.Spec, l.Spec) {
		n.Spec = n.Spec.Complete()
		n.Spec.Revision++
		retireSecrets(&n, l.Spec)
		numberReaders(&n, l.Spec)
		carryHalt(&n, l)
		if err := n.Spec.Validate(); err != nil {
			return l, err
		}
		if err := errors.Join(n.Spec.CheckChange(l.Spec), n.Spec.CheckSealed(), checkAddedRanges(n, l.Spec), checkVirtualAddresses(n), checkGroups(n)); err != nil {
			return l, err
		}
		if err := giveMissingSubnets(&n); err != nil {
			return l, err
		}
		return n, nil
	}
	same := n
	same.Version = l.Version
	if reflect.DeepEqual(same, l) {
		return l, nil
	}
	return n, nil
}

// Found returns the ledger that records the cluster's founding.
func Found(l Ledger, cluster Identity) (Ledger, error) {
	return revise(l, func(n *Ledger) error {
		if n.Founded() {
			return errors.New("the cluster is already founded")
		}
		n.Cluster = cluster
		return nil
	})
}

// Revoke returns the ledger without a unit's grant.
func Revoke(l Ledger, unit Unit) (Ledger, error) {
	return revise(l, func(n *Ledger) error {
		if i, ok := indexOf(*n, unit); ok {
			g := n.Grants[i]
			n.Revoked = append(n.Revoked, Revocation{Unit: unit, Key: g.Key, Machine: g.Machine, Node: g.Node})
			n.Grants = slices.Delete(n.Grants, i, i+1)
			n.Rollout.End(unit)
			forgetOldRevocations(n)
		}
		return nil
	})
}

// Apply returns the ledger with the proposal carried out, or why it is refused.
func Apply(l Ledger, p Proposal) (Ledger, error) {
	if p.Planned != "" && p.Planned != l.PlanID() {
		return l, fmt.Errorf("plan %q is out of date, since the spec or what is held has changed; nothing was applied, so run the %s action again", p.Planned, catalog.ActPlan)
	}
	next, err := applyProposal(l, p)
	if err == nil && (next.Spec.Revision != l.Spec.Revision || len(p.Admit) > 0 || next.Holds()) {
		if err = checkRoom(next, l); err != nil {
			next = l
		}
	}
	// A repeat of a proposal that went through changes nothing, and passes.
	if p.Base != 0 && p.Base != l.Spec.Revision && (err != nil || next.Spec.Revision != l.Spec.Revision) {
		return l, fmt.Errorf("the change was made from revision %d, and another has made revision %d since; nothing was changed, so look at that and try again", p.Base, l.Spec.Revision)
	}
	return next, err
}

func applyProposal(l Ledger, p Proposal) (Ledger, error) {
	return revise(l, func(n *Ledger) error {
		var errs []error
		if p.Configure != nil {
			errs = append(errs, offerOptions(n, *p.Configure, p.Hold))
		}
		if p.Edit != nil {
			errs = append(errs, applyEdit(n, *p.Edit))
		}
		if p.Release {
			errs = append(errs, releaseHeld(n))
		}
		if p.Upgrade != "" {
			offerPayload(n, p.Upgrade)
		}
		if p.Resume {
			n.Rollout.Halt, n.Rollout.Earlier = Halt{}, Halt{}
		}
		if p.Reserve != nil {
			errs = append(errs, reserve(n, *p.Reserve))
		}
		for _, e := range p.Admit {
			errs = append(errs, admit(n, e))
		}
		if p.Depart != nil {
			errs = append(errs, depart(n, *p.Depart))
		}
		for _, unit := range p.Stay {
			errs = append(errs, callOffRemoval(n, unit))
		}
		if p.Remove != "" {
			errs = append(errs, removeApplication(n, p.Remove))
		}
		if p.Move != nil {
			errs = append(errs, move(n, *p.Move))
		}
		if p.Relate != nil && !slices.Contains(n.Spec.Relations, *p.Relate) {
			n.Spec.Relations = append(n.Spec.Relations, *p.Relate)
		}
		if p.Unrelate != nil {
			n.Spec.Relations = slices.DeleteFunc(n.Spec.Relations, func(r spec.Relation) bool { return r == *p.Unrelate })
		}
		if p.Load != nil {
			loadImage(n, *p.Load)
		}
		if len(p.Unload) > 0 {
			unloadImages(n, p.Unload)
		}
		if p.Clear != "" {
			errs = append(errs, clearFence(n, p.Clear))
		}
		if err := errors.Join(errs...); err != nil {
			return err
		}
		trackBundle(n, l, p.FromBundle)
		return errors.Join(checkHeld(n, l), n.Spec.CheckMaxPods(l.Spec))
	})
}

// loadImage adds an image archive to the spec, and takes its image names from older archives, so that the newest wins.
func loadImage(l *Ledger, image spec.Image) {
	unloadImages(l, image.Names)
	l.Spec.Images = append(l.Spec.Images, image)
}

// unloadImages takes image names from the spec's archives, and drops each archive that has no name left.
func unloadImages(l *Ledger, names []string) {
	var images []spec.Image
	for _, old := range l.Spec.Images {
		old.Names = slices.DeleteFunc(slices.Clone(old.Names), func(name string) bool { return slices.Contains(names, name) })
		if len(old.Names) > 0 {
			images = append(images, old)
		}
	}
	l.Spec.Images = images
}

// Change makes the next ledger from the newest one. A commit runs it again if another change comes first.
type Change func(Ledger) (Ledger, error)
