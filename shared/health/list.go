package health

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Of converts an error to a condition. An error that wraps no condition becomes a failed step with no code.
func Of(err error) Condition {
	c, ok := errors.AsType[Condition](err)
	if !ok {
		return Failed("", "%v", err)
	}
	// If the condition was wrapped, its cause includes the text that the wrapping added.
	if text := err.Error(); text != c.Error() {
		var endsWithFix bool
		if c.Cause, endsWithFix = strings.CutSuffix(text, "; "+c.Fix); !endsWithFix {
			c.Fix = ""
		}
	}
	return c
}

// List is the conditions of one unit or application.
type List []Condition

// Find returns the first condition that has the code.
func (l List) Find(code Code) (Condition, bool) {
	if i := slices.IndexFunc(l, func(c Condition) bool { return c.Code == code }); i >= 0 {
		return l[i], true
	}
	return Condition{}, false
}

// Has reports whether a condition has the code.
func (l List) Has(code Code) bool {
	_, found := l.Find(code)
	return found
}

func (l List) where(keep func(Condition) bool) (kept List) {
	for _, c := range l {
		if keep(c) {
			kept = append(kept, c)
		}
	}
	return kept
}

// Faults picks the conditions that keep a unit from being active.
func (l List) Faults() List { return l.where(Condition.IsFault) }

// Warnings picks the conditions that deserve attention though the unit works.
func (l List) Warnings() List {
	return l.where(func(c Condition) bool { return c.Severity == SeverityWarning })
}

// RootFaults picks the faults that no other fault explains.
func (l List) RootFaults() List {
	faults := l.Faults()
	return faults.where(func(c Condition) bool { return !slices.ContainsFunc(c.ExplainedBy, faults.Has) })
}

var worstFirst = []Severity{SeverityError, SeverityBlocked, SeverityMaintenance, SeverityWaiting, SeverityWarning, SeverityInfo}

// Sorted puts the root faults first, then their consequences, then the rest.
// Within each group the worst comes first, and equals keep their order.
func (l List) Sorted() List {
	faults := l.Faults()
	group := func(c Condition) int {
		switch {
		case !c.IsFault():
			return 2
		case slices.ContainsFunc(c.ExplainedBy, faults.Has):
			return 1
		}
		return 0
	}
	return slices.SortedStableFunc(slices.Values(l), func(a, b Condition) int {
		return cmp.Or(group(a)-group(b), slices.Index(worstFirst, a.Severity)-slices.Index(worstFirst, b.Severity))
	})
}

// These bound the parts of a summary, in characters, so that a long cause pushes out no other.
const (
	maxFirst   = 1200
	maxFurther = 240
)

// Summary formats a list in one line: the first condition with its fix, and the causes of the others.
func (l List) Summary() string {
	var line strings.Builder
	for i, c := range l {
		if i == 0 {
			fmt.Fprintf(&line, "%.*s", maxFirst, c.Error())
		} else {
			fmt.Fprintf(&line, "; also: %.*s", maxFurther, c.Cause)
		}
	}
	return line.String()
}
