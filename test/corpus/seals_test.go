package corpus

import "testing"

// seals are written by hand, once. Clusters run these specs: if one renders
// anew, mend the code, and leave the entry and its seal as they are.
var seals = map[string]string{
	"defaults":     "4fdddb1e0e3e3f8818c75bb201893205",
	"every-option": "304eb2748739b8634c2ddb23f366409a",
	"minimal":      "725b292ab43baa7d7a4778f1d74edda8",
	"pools":        "97c1649116878e5e724eb41eb76ee4af",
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
