package spec

import (
	"testing"

	"coven/shared/catalog"
)

// improve gives an option of the workers a new default for the length of a test.
func improve(t *testing.T, name, before, now, fixed string) {
	t.Helper()
	options := catalog.ForRole(catalog.Worker).Options
	for i, o := range options {
		if o.Name == name {
			options[i].Before, options[i].Default, options[i].Fixed = &before, now, fixed
			t.Cleanup(func() { options[i] = o })
		}
	}
}

func TestAStoredSpecKeepsWhatItRanWithAndANewOneGetsTheDefault(t *testing.T) {
	improve(t, catalog.OptLabels, "age=old", "age=new", "")
	improve(t, catalog.OptSysctl, "", "{vm.swappiness: 1}", "it is fixed")
	stored := Spec{Applications: map[string]Application{
		"lacking": {Role: catalog.Worker},
		"chosen":  {Role: catalog.Worker, Options: Options{catalog.OptLabels: "age=mine"}},
	}}
	for what, c := range map[string]struct {
		spec    Spec
		age     string
		sysctls int
	}{
		"as stored":         {stored, "old", 0},
		"migrated":          {stored.Complete(), "old", 0},
		"deployed anew":     {stored.WithDefaults(), "new", 1},
		"with new defaults": {stored.Complete().WithNewDefaults(), "new", 0},
	} {
		if age, mine := c.spec.Pool("lacking").Labels["age"], c.spec.Pool("chosen").Labels["age"]; age != c.age || mine != "mine" {
			t.Errorf("%s: got %q and %q, want %q and the operator's own", what, age, mine, c.age)
		}
		if got := len(c.spec.Sysctls("lacking")); got != c.sysctls {
			t.Errorf("%s: got %d values of the fixed option, want %d", what, got, c.sysctls)
		}
	}
	if changes := stored.Complete().Diff(stored); changes != nil {
		t.Errorf("the migration changes %v", changes)
	}
}
