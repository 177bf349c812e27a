package bundle

import (
	"fmt"
	"slices"
	"strings"

	"coven/cli/provider"
	"coven/shared/catalog"
	"coven/shared/ledger"
)

// Exported is a model in the form of a bundle.
type Exported struct {
	Applications map[string]ExportedApplication `json:"applications"`
	Relations    [][2]string                    `json:"relations,omitempty"`
}

// ExportedApplication has the options that differ from their defaults.
type ExportedApplication struct {
	Charm       string            `json:"charm"`
	Units       int               `json:"num_units"`
	To          []string          `json:"to,omitempty"`
	Constraints string            `json:"constraints,omitempty"`
	Options     map[string]string `json:"options,omitempty"`
}

// Export describes a model so that deploying the result onto it changes nothing.
// A secret option is given by its digest.
func Export(l ledger.Ledger, constraints map[string]provider.Constraints) Exported {
	e := Exported{Applications: map[string]ExportedApplication{}}
	places := placesOf(l)
	for name, app := range l.Spec.Complete().Applications {
		charm := catalog.ForRole(app.Role)
		for _, o := range charm.Options {
			if app.Options[o.Name] == o.Default {
				delete(app.Options, o.Name)
			}
		}
		out := ExportedApplication{Charm: charm.Name, Units: len(places[name]), Constraints: formatConstraints(constraints[name]), Options: app.Options}
		if slices.ContainsFunc(places[name], func(to string) bool { return to != newMachine }) {
			out.To = places[name]
		}
		e.Applications[name] = out
	}
	for _, r := range l.Spec.Relations {
		e.Relations = append(e.Relations, [2]string{r.Provider + ":" + r.Endpoint, r.Requirer + ":" + r.Endpoint})
	}
	return e
}

// placesOf gives each unit that stays an entry of "to". A bundle numbers units
// from 0, whatever their numbers in the model.
func placesOf(l ledger.Ledger) map[string][]string {
	units := l.Select(func(g ledger.Grant) bool { return g.Alive() })
	slices.SortStableFunc(units, func(a, b ledger.Grant) int { return rank(a.Role) - rank(b.Role) })
	places, firstOn := map[string][]string{}, map[string]string{}
	for _, g := range units {
		app := g.Unit.App()
		to, shared := firstOn[g.Machine]
		if !shared {
			to, firstOn[g.Machine] = newMachine, string(ledger.NewUnit(app, len(places[app])))
		}
		places[app] = append(places[app], to)
	}
	return places
}

func formatConstraints(c provider.Constraints) string {
	var words []string
	if c.Arch != "" {
		words = append(words, "arch="+c.Arch)
	}
	for format, n := range map[string]uint64{"cores=%d": c.Cores, "mem=%dM": c.MemMiB, "root-disk=%dM": c.RootDiskMiB} {
		if n > 0 {
			words = append(words, fmt.Sprintf(format, n))
		}
	}
	for name, value := range c.Other {
		words = append(words, name+"="+strings.ReplaceAll(value, " ", `\ `))
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}
