package ledger

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"coven/shared/spec"
)

const (
	// spareBytes of a ledger are kept free for what the masters add by themselves:
	// turns, a halt, removals and fences.
	spareBytes = 64 << 10
	// compactFrom is the size of the masters' options from which a signed ledger holds
	// each value once. Smaller ledgers stay in the form that all agents read.
	compactFrom = 16 << 10
)

func encodedSize[T Ledger | spec.Application](v T) int {
	// A ledger that does not encode is refused when it is signed.
	data, _ := json.Marshal(v)
	return len(data)
}

// mapAddons returns the ledger with f applied to the add-ons' good state, and to their trial.
func mapAddons(l Ledger, f func(Addons) Addons) Ledger {
	if l.Rollout.Addons = f(l.Rollout.Addons); l.Rollout.Trial != nil {
		l.Rollout.Trial = new(f(*l.Rollout.Trial))
	}
	return l
}

// compacted leaves out of the add-ons' states the values that the spec has too. A
// trial of the spec then takes no room, so a change that was accepted can be rolled out.
func compacted(l Ledger) Ledger {
	current := AddonsOf(l.Spec).Master
	if encodedSize(current) < compactFrom {
		return l
	}
	return mapAddons(l, func(a Addons) Addons {
		a.Master.Options = maps.Clone(a.Master.Options)
		for _, name := range slices.Sorted(maps.Keys(a.Master.Options)) {
			if value := a.Master.Options[name]; value != "" && value == current.Options[name] {
				a.AsInSpec = append(a.AsInSpec, name)
				delete(a.Master.Options, name)
			}
		}
		return a
	})
}

// expanded undoes compacted.
func expanded(l Ledger) Ledger {
	current := AddonsOf(l.Spec).Master
	return mapAddons(l, func(a Addons) Addons {
		if len(a.AsInSpec) > 0 {
			options := spec.Options{}
			maps.Copy(options, a.Master.Options)
			for _, name := range a.AsInSpec {
				options[name] = current.Options[name]
			}
			a.Master.Options, a.AsInSpec = options, nil
		}
		return a
	})
}

// roomNeeded is the size that the ledger must be able to reach. It counts the masters'
// options twice, since the last good ones are kept while others are tried.
func roomNeeded(l Ledger) int {
	l.Rollout.Turns, l.Rollout.Halt = nil, Halt{}
	now := encodedSize(compacted(l))
	l.Rollout, l.Held = Rollout{}, nil
	return spareBytes + max(now, encodedSize(l)+encodedSize(AddonsOf(l.Spec).Master))
}

// checkRoom refuses a ledger that has grown too large to be changed again.
func checkRoom(l Ledger, old Ledger) error {
	needed := roomNeeded(l)
	if needed <= MaxBytes || needed <= roomNeeded(old) {
		return nil
	}
	fix := "remove units or loaded images"
	if large := largeOptions(l); large != nil {
		fix = "shorten " + strings.Join(large, " or ")
	}
	if l.Rollout.Trial != nil || l.Holds() {
		fix = "let the change before it finish, or " + fix
	}
	return fmt.Errorf("the model would need %d KiB, with room for its rollouts, and its ledger holds %d KiB; %s", needed>>10+1, MaxBytes>>10, fix)
}

// largeOptions words the options that take much of the room, the largest first.
func largeOptions(l Ledger) (words []string) {
	type option struct {
		app, name string
		size      int
	}
	var large []option
	for _, apps := range []map[string]spec.Application{l.Spec.Applications, l.Held} {
		for app, a := range apps {
			for name, value := range a.Options {
				if len(value) >= compactFrom {
					large = append(large, option{app, name, len(value)})
				}
			}
		}
	}
	slices.SortFunc(large, func(a, b option) int {
		return cmp.Or(b.size-a.size, cmp.Compare(a.app, b.app), cmp.Compare(a.name, b.name))
	})
	for _, o := range slices.Compact(large) {
		words = append(words, fmt.Sprintf("%s of %s (%d KiB)", o.name, o.app, o.size>>10))
	}
	return words[:min(len(words), 3)]
}

// FitsTrial reports whether the ledger has room for a trial of the add-ons. A trial of the
// spec always fits. One that mixes old and new options may hold large values a third time.
func FitsTrial(l Ledger, trial Addons) bool {
	l.Rollout.Trial = &trial
	return encodedSize(compacted(l))+spareBytes/2 <= MaxBytes
}
