package harness

import (
	"slices"
	"strings"
	"testing"

	"coven/templates"
)

// OnlyAddons returns the flag of deploy that turns off every optional add-on but the named ones,
// which keep the bundle's options. A cluster is then ready sooner. Its masters must be the application "master".
func OnlyAddons(t *testing.T, names ...string) string {
	t.Helper()
	return "--overlay=" + File(t, "addons.yaml", AddonsOverlay(names...))
}

// AddonsOverlay is the text of that overlay.
func AddonsOverlay(names ...string) string {
	var options []string
	for _, a := range templates.Addons {
		switch {
		case slices.Contains(names, a.Name) || a.TurnedOnBy() == "":
		case a.Switch != nil:
			options = append(options, a.Switch.Name+": false")
		default:
			options = append(options, a.TurnedOnBy()+`: ""`)
		}
	}
	return "applications: {master: {options: {" + strings.Join(options, ", ") + "}}}\n"
}
