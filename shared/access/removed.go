// Package access tells from a caller's names in Kubernetes whether they were removed. It gives that test
// in Go and in CEL, for the API server. It does no I/O.
package access

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"coven/shared/ledger"
)

const unitPrefix = "coven:unit:"

// UnitName stands for a unit in Kubernetes: it is an e2e unit's user, and a group of a node's.
// Unit names are never reused, so rights can be given and refused by it.
func UnitName(unit ledger.Unit) string { return unitPrefix + string(unit) }

// The forms of the names that Coven certifies. The bounds on digits keep CEL's int() from failing, which would refuse the caller.
var (
	personForm   = regexp.MustCompile(`^coven:(operator$|(user|operator|metrics):)`)
	numberedForm = regexp.MustCompile(`^coven:[a-z]+:[^:]+:([0-9]{1,15})$`)
	unitForm     = regexp.MustCompile(`^` + unitPrefix + `([^/]+)/([0-9]{1,15})$`)
)

// Removed is who has lost their access, as of one ledger. It has nobody who comes
// later, so an API server whose agent has stopped still lets newcomers in.
type Removed struct {
	// lastSerial and serials say that each other number up to lastSerial was removed.
	lastSerial uint64
	serials    []uint64
	// unnumbered lists the holders that have no number and are not removed. No new one is ever added.
	unnumbered []string
	// units has the numbers of removed units by application. So are all under below, but for those in spared.
	units, spared map[string][]int
	below         map[string]int
}

// RemovedIn reads a ledger. A unit that is removed by force counts at once, and any other once it has left.
func RemovedIn(l ledger.Ledger) Removed {
	r := Removed{lastSerial: l.Access.LastSerial, units: map[string][]int{}, spared: map[string][]int{}, below: l.Forgotten.Below}
	for _, name := range Holders(l) {
		if serial, numbered := serialOf(name); numbered {
			r.serials = append(r.serials, serial)
		} else {
			r.unnumbered = append(r.unnumbered, name)
		}
	}
	// Serial numbers above the highest removed one are left out, so that adding a holder does not change the expression.
	slices.Sort(r.serials)
	for len(r.serials) > 0 && r.serials[len(r.serials)-1] == r.lastSerial {
		r.serials, r.lastSerial = r.serials[:len(r.serials)-1], r.lastSerial-1
	}
	note := func(in map[string][]int, unit ledger.Unit) { in[unit.App()] = append(in[unit.App()], unit.Number()) }
	for _, g := range l.Grants {
		if g.Removal == ledger.Evicted {
			note(r.units, g.Unit)
		} else if g.Unit.Number() < r.below[g.Unit.App()] {
			note(r.spared, g.Unit)
		}
	}
	for _, revoked := range l.Revoked {
		note(r.units, revoked.Unit)
	}
	return r
}

// Holders lists the names in Kubernetes of the operators, the users and the metrics' readers.
func Holders(l ledger.Ledger) (names []string) {
	if !l.Access.SharedRemoved {
		names = append(names, ledger.SharedIdentity)
	}
	for _, o := range ledger.NamedOperators(l) {
		names = append(names, o.Identity())
	}
	for _, u := range l.Access.Users {
		names = append(names, u.Identity())
	}
	for _, reader := range l.Spec.MetricsReaders() {
		names = append(names, l.Access.ReaderIdentity(reader))
	}
	return names
}

func serialOf(name string) (uint64, bool) {
	match := numberedForm.FindStringSubmatch(name)
	if match == nil {
		return 0, false
	}
	// The form has only digits, and few enough.
	serial, _ := strconv.ParseUint(match[1], 10, 64)
	return serial, true
}

// Has reports whether a caller was removed.
func (r Removed) Has(user string, groups []string) bool {
	return r.hasPerson(user) || r.hasUnit(user) || slices.ContainsFunc(groups, r.hasUnit)
}

func (r Removed) hasPerson(user string) bool {
	if !personForm.MatchString(user) {
		return false
	}
	if serial, numbered := serialOf(user); numbered {
		return serial <= r.lastSerial && !slices.Contains(r.serials, serial)
	}
	return !slices.Contains(r.unnumbered, user)
}

func (r Removed) hasUnit(name string) bool {
	match := unitForm.FindStringSubmatch(name)
	if match == nil {
		return false
	}
	app := match[1]
	number, _ := strconv.Atoi(match[2])
	return slices.Contains(r.units[app], number) || number < r.below[app] && !slices.Contains(r.spared[app], number)
}

// Expression is Has in CEL. user and groups are expressions for the caller's name and groups.
// It runs for every request, so it looks at a prefix before it tries a pattern.
func (r Removed) Expression(user, groups string) string {
	serial := `int(` + user + `.split(":")[3])`
	person := fmt.Sprintf(`%s.startsWith("coven:") && %[1]s.matches(%q) && (%[1]s.matches(%[3]q) ? %s <= %d && !(%s) : !(%s))`,
		user, personForm, numberedForm, serial, r.lastSerial, among(serial, r.serials), among(user, r.unnumbered))
	if len(r.units) == 0 && len(r.below) == 0 {
		return person
	}
	listed := func(numbers map[string][]int) string {
		if len(numbers) == 0 {
			return "false"
		}
		return "int(u[1]) in " + literal(numbers) + "[?u[0]].orValue([-1])"
	}
	unit := listed(r.units)
	if len(r.below) > 0 {
		unit += " || int(u[1]) < " + literal(r.below) + "[?u[0]].orValue(0) && !(" + listed(r.spared) + ")"
	}
	// The list of one item gives a name, u, to the unit's application and number.
	return fmt.Sprintf(`%s || (%s + [%s]).exists(n, n.startsWith(%q) && n.matches(%q) && [n.substring(%d).split("/")].exists(u, %s))`,
		person, groups, user, unitPrefix, unitForm, len(unitPrefix), unit)
}

func among[T string | uint64](value string, list []T) string {
	if len(list) == 0 {
		return "false"
	}
	return value + " in " + literal(list)
}

// literal writes a value in JSON, which CEL reads too.
func literal[T any](value T) string {
	// Lists and maps of strings and numbers always encode.
	text, _ := json.Marshal(value)
	return string(text)
}

// UnitRemoved is what a removed unit is told.
const UnitRemoved = "this unit was removed from its model"

// Reason is what a removed caller is told.
func Reason(user string, groups []string) string {
	for _, name := range append([]string{user}, groups...) {
		if unit, ok := strings.CutPrefix(name, unitPrefix); ok {
			return UnitRemoved + " (" + unit + ")"
		}
	}
	if user == ledger.SharedIdentity {
		return "the identity that all operators shared was removed from this cluster; if you are still an operator, get a new kubeconfig"
	}
	return user + " was removed from this cluster"
}
