package corpus

import "testing"

// seals are written by hand, once. Clusters run these specs: if one renders
// anew, mend the code, and leave the entry and its seal as they are.
var seals = map[string]string{
	"defaults":     "87ea1a984774584e9f548fb55f106230",
	"every-option": "dbd0078bf604585d0a378db0b405ce8f",
	"minimal":      "e84be9176359f81066ab150f5a3e5595",
	"pools":        "a03cddcf05964314ee4f031f8f4dadab",
}

func TestEntriesAreAsTheyWereFrozen(t *testing.T) {
	for _, name := range Names() {
		if seals[name] == "" {
			t.Errorf("entry %s is new; once it is frozen, add to seals: %q: %q,", name, name, Seal(name))
		}
	}
	for name, seal := range seals {
		if Seal(name) != seal {
			t.Errorf("entry %s was edited or removed; put it back, and add another", name)
		}
	}
}

func TestOldSpecsAreStillValid(t *testing.T) {
	for _, name := range Names() {
		e, _, err := Read(name)
		if err == nil {
			err = e.Spec.Complete().Validate()
		}
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
