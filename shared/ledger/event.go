package ledger

import (
	"fmt"
	"slices"
	"strings"
)

// KeptEvents is how many events the history keeps.
const KeptEvents = 1000

// Who made a change that no operator and no unit made.
const (
	// ByCoven is the masters, on their own.
	ByCoven = "coven"
	// ByJuju is a charm. Juju does not tell it who is behind a hook or an action.
	ByJuju = "juju"
	// ByRoot is root on a master.
	ByRoot = "root"
)

// Event is a commit as the history keeps it.
type Event struct {
	APIVersion string `json:"apiVersion"`
	Stamp
	// Ledger is the version that the commit made.
	Ledger Version `json:"ledger"`
	// Revision is the spec's after the commit, and Revised is set if the commit made it.
	Revision uint64 `json:"revision"`
	Revised  bool   `json:"revised,omitempty"`
	// Changes describes all but the changes to the spec, which the revisions show.
	Changes []string `json:"changes,omitempty"`
}

// Notable reports whether the history shows the event.
func (e Event) Notable() bool { return e.Revised || len(e.Changes) > 0 }

// EventOf describes the commit that makes next from old.
func EventOf(old, next Ledger, at Stamp) Event {
	return Event{
		APIVersion: APIVersion, Stamp: at, Ledger: next.Version, Revision: next.Spec.Revision, Revised: next.Spec.Revision != old.Spec.Revision,
		Changes: slices.Concat(unitChanges(old, next), operatorChanges(old, next), userChanges(old.Access, next.Access), keyChanges(old.Keys, next.Keys)),
	}
}

func unitChanges(old, next Ledger) (lines []string) {
	var added, leaving, evicted, staying, moved, removed []string
	for _, g := range next.Grants {
		switch was, existed := old.Grant(g.Unit); {
		case !existed:
			added = append(added, string(g.Unit))
		case was.Address != g.Address:
			moved = append(moved, fmt.Sprint(g.Unit, " to ", g.Address))
		case was.Removal == g.Removal:
		case g.Removal == Leaving:
			leaving = append(leaving, string(g.Unit))
		case g.Removal == Evicted:
			evicted = append(evicted, string(g.Unit))
		default:
			staying = append(staying, string(g.Unit))
		}
	}
	for _, g := range old.Grants {
		if _, stays := next.Grant(g.Unit); !stays {
			removed = append(removed, string(g.Unit))
		}
	}
	note := func(format string, units []string) {
		// An event goes to etcd in one request with the ledger, so it must stay small.
		const most = 100
		if len(units) > most {
			units = append(units[:most], fmt.Sprintf("and %d more", len(units)-most))
		}
		if len(units) > 0 {
			lines = append(lines, fmt.Sprintf(format, strings.Join(units, ", ")))
		}
	}
	note("add unit %s", added)
	note("remove unit %s", leaving)
	note("remove unit %s by force", evicted)
	note("call off the removal of %s", staying)
	note("move unit %s", moved)
	note("finish the removal of %s", removed)
	return lines
}

func keyChanges(old, next Keys) []string {
	switch {
	case old.Rotation == nil && next.Rotation != nil:
		return []string{"start " + next.Rotation.Subject()}
	case old.Rotation != nil && next.Rotation == nil:
		return []string{"finish " + old.Rotation.Subject()}
	}
	return nil
}

func operatorChanges(old, next Ledger) (lines []string) {
	// A first ledger's operator shows as the one who deployed.
	if len(old.Operators) == 0 {
		return nil
	}
	for _, o := range NamedOperators(next) {
		if was, existed := OperatorWith(old, o.Key); !existed {
			lines = append(lines, "add operator "+o.Name)
		} else if was.Serial != o.Serial {
			lines = append(lines, "rename operator "+was.Name+" to "+o.Name)
		}
	}
	for _, o := range NamedOperators(old) {
		if !slices.Contains(next.Operators, o.Key) {
			lines = append(lines, "remove operator "+o.Name)
		}
	}
	return lines
}

func userChanges(old, next Access) (lines []string) {
	lacks := func(a Access, u User) bool {
		return !slices.ContainsFunc(a.Users, func(other User) bool { return other.Serial == u.Serial })
	}
	if old.LastSerial != next.LastSerial || len(old.Users) != len(next.Users) {
		for _, u := range next.Users {
			if lacks(old, u) {
				lines = append(lines, "add user "+u.Name+" as "+u.Describe())
			}
		}
		for _, u := range old.Users {
			if lacks(next, u) {
				lines = append(lines, "remove user "+u.Name)
			}
		}
	}
	if next.SharedRemoved && !old.SharedRemoved && len(next.Removed) > 0 {
		lines = append(lines, "remove the shared identity "+SharedIdentity)
	}
	return lines
}

// Describe words the rights, such as "edit in web, with group dev".
func (r Rights) Describe() string {
	text := string(r.Role)
	if len(r.Namespaces) > 0 {
		text += " in " + strings.Join(r.Namespaces, ",")
	}
	if len(r.Groups) > 0 {
		text += ", with group " + strings.Join(r.Groups, ",")
	}
	return text
}
