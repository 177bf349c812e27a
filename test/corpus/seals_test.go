package corpus

import "testing"

// seals are written by hand, once. Clusters run these specs: if one renders
// anew, mend the code, and leave the entry and its seal as they are.
var seals = map[string]string{
	"defaults":        "b3a83d602333c022b795f42a10a81b25",
	"every-option":    "afc489e4d0f4460ded22c77a7d3c35b1",
	"minimal":         "dd5a0b4e556ebe247168e7bdb8681540",
	"pools":           "af82e5192bdecc71334e60b0bf8530d2",
	"profile-cis":     "1d499ba9c4e77396c83f7506b6275c95",
	"profile-default": "6536d6702f51d421ad413fb9ea9603bf",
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
