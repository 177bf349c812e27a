package harness

import (
	"encoding/json"
	"slices"
	"testing"

	"coven/templates"
)

// OnlyAddons returns the flag of deploy that turns off every optional add-on but the named ones,
// which keep the bundle's options. A cluster is then ready sooner. Its masters must be the application "master".
func OnlyAddons(t *testing.T, names ...string) string {
	t.Helper()
	options := map[string]string{}
	for _, a := range templates.Addons {
		switch {
		case slices.Contains(names, a.Name) || a.TurnedOnBy() == "":
		case a.Switch != nil:
			options[a.Switch.Name] = "false"
		default:
			options[a.TurnedOnBy()] = ""
		}
	}
	encoded, err := json.Marshal(options)
	Must(t, err)
	return "--overlay=" + File(t, "addons.yaml", "applications: {master: {options: "+string(encoded)+"}}\n")
}
