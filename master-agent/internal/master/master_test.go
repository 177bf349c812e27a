package master

import (
	"testing"

	"coven/shared/agent"
	"coven/shared/catalog"
)

func TestEveryActionHasAHandler(t *testing.T) {
	handlers := Role(agent.NewUnit(catalog.Master)).Actions
	for _, a := range catalog.ForRole(catalog.Master).Actions {
		// The shared server answers dump for every role.
		if (handlers[a.Name] == nil) != (a.Name == catalog.ActDump) {
			t.Errorf("%s has no handler", a.Name)
		}
		delete(handlers, a.Name)
	}
	for name := range handlers {
		t.Errorf("%s is not in the catalog", name)
	}
}
