package ledger

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"coven/shared/catalog"
	"coven/shared/spec"
)

// HistoryLength is how many revisions of the spec are kept.
const HistoryLength = 50

// Revision is a spec as the history keeps it.
type Revision struct {
	APIVersion string    `json:"apiVersion"`
	Time       time.Time `json:"time"`
	Spec       spec.Spec `json:"spec"`
}

// FormerSecret is one that only earlier revisions name. The masters keep it for a rollback.
type FormerSecret struct {
	Ref spec.SecretRef `json:"ref"`
	// Revision is the last that names it.
	Revision uint64 `json:"revision"`
}

// Edit changes several parts of the spec in one revision.
type Edit struct {
	// Applications get all their options. Those that are left out stay as they are.
	Applications map[string]spec.Application `json:"applications"`
	// Relations is the whole list.
	Relations []spec.Relation `json:"relations"`
}

// Configuration gives an application all its options, and adds it if it is new.
type Configuration struct {
	App string `json:"app"`
	spec.Application
}

func setOptions(l *Ledger, c Configuration) error {
	for _, g := range l.Grants {
		if g.Unit.App() == c.App && g.Role != c.Role {
			return fmt.Errorf("the cluster still has %s, which is a %s; give the application another name", g.Unit, g.Role)
		}
	}
	if l.Spec.Applications[c.App].Role != c.Role {
		c.Application = c.WithDefaults()
	}
	if !l.Spec.Applications[c.App].Equal(c.Application) {
		l.Spec.Applications[c.App] = c.Application
	}
	return nil
}

func applyEdit(l *Ledger, e Edit) error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(e.Applications)) {
		// Juju still has the options that are replaced here, and would offer them again.
		old, exists := l.Spec.Applications[name]
		if _, held := l.Held[name]; l.Juju && exists && !held {
			holdOptions(l, name, old)
		}
		errs = append(errs, setOptions(l, Configuration{name, e.Applications[name]}))
		if l.Held[name].Equal(l.Spec.Applications[name]) {
			dropHeld(l, name)
		}
	}
	if relations := (spec.Spec{Relations: e.Relations}).Complete().Relations; !slices.Equal(relations, l.Spec.Relations) {
		l.Spec.Relations = relations
	}
	return errors.Join(errs...)
}

func holdOptions(l *Ledger, name string, app spec.Application) {
	if l.Held == nil {
		l.Held = map[string]spec.Application{}
	}
	if old, ok := l.Held[name]; !ok || !old.Equal(app) {
		l.Held[name] = app
	}
}

func dropHeld(l *Ledger, name string) {
	if delete(l.Held, name); len(l.Held) == 0 {
		l.Held = nil
	}
}

// checkHeld validates the options that a proposal has newly put in Held. applyEdit moves the spec's
// options there, and those are unchecked if the same proposal has just set them.
func checkHeld(l *Ledger, old Ledger) error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(l.Held)) {
		app := l.Held[name]
		if app.Equal(old.Held[name]) || app.Equal(old.Spec.Applications[name]) {
			continue
		}
		for _, fault := range app.Complete().Check(name) {
			errs = append(errs, fault)
		}
		errs = append(errs, spec.Spec{Applications: map[string]spec.Application{name: app}}.CheckSealed())
	}
	return errors.Join(errs...)
}

// offerOptions applies or holds the options that a front end sends for an application. Juju sends them
// again on every hook, so options that are held or were rolled back must not take effect by being repeated.
func offerOptions(l *Ledger, c Configuration, hold bool) error {
	current := l.Spec.Applications[c.App]
	if !l.Juju || current.Role != c.Role {
		dropHeld(l, c.App)
		return setOptions(l, c)
	}
	c.Application = withoutNewRanges(c.Application, current)
	was := l.Spec.HoldsChanges()
	if c.Role == catalog.Master {
		current = current.Complete()
		current.Options[catalog.OptHoldChanges] = c.Complete().Options[catalog.OptHoldChanges]
		if err := setOptions(l, Configuration{c.App, current}); err != nil {
			return err
		}
	}
	holds := l.Spec.HoldsChanges()
	switch {
	case current.Equal(c.Application):
		dropHeld(l, c.App)
	case holds || hold || !was && l.Held[c.App].Equal(c.Application):
		holdOptions(l, c.App, c.Application)
		would := l.Spec.Complete()
		would.Applications[c.App] = c.Complete()
		return errors.Join(would.Validate(), would.CheckChange(l.Spec), would.CheckSealed(), would.CheckMaxPods(l.Spec))
	default:
		dropHeld(l, c.App)
		l.Spec.Applications[c.App] = c.Application
	}
	if was && !holds {
		return releaseHeld(l)
	}
	return nil
}

// withoutNewRanges keeps a cluster's ranges over a refresh of its charm. Juju gives an option that
// is not set the new charm's default, and a range that was added could not be taken back.
func withoutNewRanges(offered, current spec.Application) spec.Application {
	for _, o := range catalog.ForRole(offered.Role).Options {
		if o.Grows && o.Before != nil && offered.Options[o.Name] == o.Default && current.Complete().Options[o.Name] == *o.Before {
			offered = offered.Complete()
			offered.Options[o.Name] = *o.Before
		}
	}
	return offered
}

// offerPayload sets the spec's payload, or holds it for the apply action if Juju's changes are held.
// Offering the payload that the spec already has discards the held one.
func offerPayload(l *Ledger, id string) {
	if l.Juju && l.Spec.HoldsChanges() && id != l.Spec.Payload {
		l.HeldPayload = id
	} else {
		l.Spec.Payload, l.HeldPayload = id, ""
	}
}

// Holds reports whether anything waits for the apply action.
func (l Ledger) Holds() bool { return len(l.Held) > 0 || l.HeldPayload != "" }

// PlanID names what a release would do. It starts with a letter, since Juju
// reads a parameter as a number where it can.
func (l Ledger) PlanID() string {
	// Maps of strings always encode, and in order.
	held, _ := json.Marshal(l.Held)
	sum := sha256.Sum256(append(held, l.HeldPayload...))
	return fmt.Sprintf("r%d-%x", l.Spec.Revision, sum[:4])
}

// releaseHeld applies the held options and payload.
func releaseHeld(l *Ledger) (err error) {
	for _, name := range slices.Sorted(maps.Keys(l.Held)) {
		err = errors.Join(err, setOptions(l, Configuration{name, l.Held[name]}))
	}
	l.Spec.Payload = cmp.Or(l.HeldPayload, l.Spec.Payload)
	l.Held, l.HeldPayload = nil, ""
	return err
}

// retireSecrets adds to Former the secrets that the spec no longer names, so that a rollback can use
// them. It drops those that no revision in the history names.
func retireSecrets(l *Ledger, old spec.Spec) {
	now := l.Spec.Refs()
	l.Former = slices.DeleteFunc(slices.Clone(l.Former), func(f FormerSecret) bool {
		return f.Revision+HistoryLength <= l.Spec.Revision || slices.Contains(now, f.Ref)
	})
	for _, ref := range slices.Compact(old.Refs()) {
		if !slices.Contains(now, ref) {
			l.Former = append(l.Former, FormerSecret{ref, old.Revision})
		}
	}
}

// RollBack makes the proposal that brings back the options and relations of a
// revision; of the last that had others, if revision is 0. The payload, the
// images, the ranges, the units and the applications that came later all stay.
func RollBack(l Ledger, history []Revision, revision uint64) (p Proposal, to uint64, err error) {
	for _, r := range slices.Backward(history) {
		p, to = backTo(l, r.Spec), r.Spec.Revision
		if revision != 0 && to != revision {
			continue
		}
		next, err := Apply(l, p)
		changes := err != nil || next.Spec.Revision != l.Spec.Revision
		if ranges := l.Spec.Cluster().RangesAddedSince(r.Spec.Cluster()); !changes && len(ranges) > 0 {
			return p, to, fmt.Errorf("revision %d differs only in that it lacks %s, and a cluster cannot give up a range; name an earlier revision to take back other options", to, ranges)
		}
		if changes || to == revision {
			return p, to, err
		}
	}
	if revision == 0 {
		return p, 0, errors.New("no earlier revision has other options or relations, and a rollback never changes the payload")
	}
	return p, 0, fmt.Errorf("the history has no revision %d; it keeps the last %d, up to %d", revision, HistoryLength, l.Spec.Revision)
}

func backTo(l Ledger, old spec.Spec) Proposal {
	e := Edit{Applications: map[string]spec.Application{}, Relations: l.Spec.Relations}
	for name, app := range old.Complete().Applications {
		if now := l.Spec.Applications[name].Complete(); now.Role == app.Role {
			if app.Role == catalog.Master {
				app = app.WithRangesOf(now)
				app.Options[catalog.OptHoldChanges] = now.Options[catalog.OptHoldChanges]
			}
			e.Applications[name] = app
		}
	}
	// Under Juju the relations are Juju's to say.
	if !l.Juju {
		inBoth := func(r spec.Relation) bool {
			return e.Applications[r.Provider].Role != "" && e.Applications[r.Requirer].Role != ""
		}
		e.Relations = slices.DeleteFunc(slices.Clone(e.Relations), inBoth)
		for _, r := range old.Relations {
			if inBoth(r) {
				e.Relations = append(e.Relations, r)
			}
		}
	}
	return Proposal{Base: l.Spec.Revision, Edit: &e}
}

// OptionNames lists some options of each application.
type OptionNames map[string][]string

// trackBundle updates FromBundle after a proposal. An option whose value changed
// by any other way than a bundle is no longer the bundle's.
func trackBundle(l *Ledger, old Ledger, given OptionNames) {
	names := OptionNames{}
	for app, options := range old.FromBundle {
		was, now := old.Spec.Applications[app].Options, l.Spec.Applications[app].Options
		names[app] = slices.DeleteFunc(slices.Clone(options), func(name string) bool { return was[name] != now[name] })
	}
	maps.Copy(names, given)
	maps.DeleteFunc(names, func(app string, _ []string) bool { return l.Spec.Applications[app].Role == "" })
	if !maps.EqualFunc(names, old.FromBundle, slices.Equal) {
		l.FromBundle = names
	}
}
