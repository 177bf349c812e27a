package spec

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"coven/shared/catalog"
)

// ChangeKind tells what a Change is about.
type ChangeKind string

// The kinds.
const (
	OptionChange      ChangeKind = "option"
	ApplicationChange ChangeKind = "application"
	RelationChange    ChangeKind = "relation"
	PayloadChange     ChangeKind = "payload"
	ImageChange       ChangeKind = "image"
)

// Change is one difference between two specs. From is empty for what is added,
// and To for what is removed.
type Change struct {
	Kind   ChangeKind `json:"kind"`
	App    string     `json:"application,omitempty"`
	Option string     `json:"option,omitempty"`
	From   string     `json:"from"`
	To     string     `json:"to"`
}

func (c Change) String() string {
	switch {
	case c.Kind == OptionChange:
		return fmt.Sprintf("change %s of %s from %s to %s", c.Option, c.App, quote(c.From), quote(c.To))
	case c.Kind == PayloadChange:
		return fmt.Sprintf("change the payload from %.12s to %.12s", c.From, c.To)
	case c.To == "":
		return fmt.Sprintf("remove %s %s", c.Kind, c.From)
	}
	return fmt.Sprintf("add %s %s", c.Kind, c.To)
}

func quote(value string) string {
	if SecretRef(value).Valid() {
		return fmt.Sprintf("%.26s", value)
	}
	return fmt.Sprintf("%q", value)
}

// Equal completes both applications before it compares them, so that an
// option which is new to Coven is no difference.
func (a Application) Equal(other Application) bool {
	return a.Role == other.Role && maps.Equal(a.Complete().Options, other.Complete().Options)
}

// Diff lists how s differs from old, with both completed.
func (s Spec) Diff(old Spec) (changes []Change) {
	s, old = s.Complete(), old.Complete()
	if s.Payload != old.Payload {
		changes = append(changes, Change{Kind: PayloadChange, From: old.Payload, To: s.Payload})
	}
	for _, name := range slices.Sorted(maps.Keys(s.Applications)) {
		now, was := s.Applications[name], old.Applications[name]
		if now.Role != was.Role {
			changes = append(changes, Change{Kind: ApplicationChange, To: name})
			was = Application{Role: now.Role}.WithDefaults()
		}
		keys := slices.Collect(maps.Keys(now.Options))
		for key := range was.Options {
			if _, stays := now.Options[key]; !stays && catalog.IsNamedSet(key) {
				keys = append(keys, key)
			}
		}
		slices.Sort(keys)
		for _, key := range keys {
			if now.Options[key] != was.Options[key] {
				changes = append(changes, Change{Kind: OptionChange, App: name, Option: key, From: was.Options[key], To: now.Options[key]})
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(old.Applications)) {
		if _, stays := s.Applications[name]; !stays {
			changes = append(changes, Change{Kind: ApplicationChange, From: name})
		}
	}
	for _, r := range old.Relations {
		if !slices.Contains(s.Relations, r) {
			changes = append(changes, Change{Kind: RelationChange, From: r.String()})
		}
	}
	for _, r := range s.Relations {
		if !slices.Contains(old.Relations, r) {
			changes = append(changes, Change{Kind: RelationChange, To: r.String()})
		}
	}
	for _, image := range old.Images {
		for _, name := range image.Names {
			if !slices.ContainsFunc(s.Images, func(i Image) bool { return slices.Contains(i.Names, name) }) {
				changes = append(changes, Change{Kind: ImageChange, From: name})
			}
		}
	}
	for _, image := range s.Images {
		if !slices.ContainsFunc(old.Images, func(i Image) bool { return i.SHA256 == image.SHA256 }) {
			changes = append(changes, Change{Kind: ImageChange, To: strings.Join(image.Names, ", ")})
		}
	}
	return changes
}
