package bundle

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/juju/charm/v12"

	"coven/cli/bundle/charmed"
	"coven/shared/catalog"
	"coven/shared/spec"
	"coven/shared/suggest"
)

// specBuilder makes the spec from a merged bundle. It takes what it refuses out of
// data, so that Juju's verifier does not report it again.
type specBuilder struct {
	report  *report
	origins *origins
	data    *charm.BundleData
	// charmInDoubt is set when a fault hides the role of some application.
	charmInDoubt bool
}

func (sb *specBuilder) build() spec.Spec {
	s := spec.Spec{Applications: sb.applications()}
	s.Relations = sb.relations(s.Applications)
	s = s.WithDefaults()
	sb.checkSpec(s)
	return s
}

// applications returns the merged applications that have a known charm. It
// leaves only catalog names for charms and options in data.
func (sb *specBuilder) applications() map[string]spec.Application {
	var withCharm []string
	for name, app := range sb.data.Applications {
		if app.Charm != "" {
			withCharm = append(withCharm, name)
		}
	}
	apps := map[string]spec.Application{}
	for name, app := range sb.data.Applications {
		origin := sb.origins.applications[name]
		if origin.builtIn {
			continue
		}
		c, ok := catalog.ByName(charmName(app.Charm))
		if !ok {
			sb.reportCharm(name, app.Charm, withCharm)
			app.Charm, app.Options, sb.charmInDoubt = placeholderCharm, nil, true
			continue
		}
		app.Charm = c.Name
		apps[name] = spec.Application{Role: c.Role, Options: sb.options(c, app, origin)}
		for _, f := range origin.endpoints {
			if f.key != "" {
				checkEndpoint(sb.report, f.at, c.Name, f.key, endpointNames(c))
			}
		}
	}
	return apps
}

func (sb *specBuilder) reportCharm(app, reference string, others []string) {
	origin := sb.origins.applications[app]
	// An overlay that misspells an application adds one without a charm.
	hint, misspelt := applicationHint(app, others)
	switch {
	case origin.badCharm:
	case reference != "":
		sb.report.fault(origin.of(keyCharm), "%s", whyNoCharm(app, charmName(reference)))
	case misspelt && origin.overlaid:
		sb.report.fault(origin.at, "application %q is new here and has no charm; %s", app, hint)
	default:
		sb.report.fault(origin.of(keyCharm), "application %q has no charm; for the key charm, %s", app, suggest.Hint("", charmNames()))
	}
}

func whyNoCharm(app, name string) string {
	if why, refused := charmed.Refused(name); refused {
		return fmt.Sprintf("cannot deploy charm %q: %s; remove application %s, and %s", name, why.Cause, app, why.Instead)
	}
	for _, known := range [][]string{charmNames(), charmed.Names()} {
		if _, near := suggest.Nearest(name, known); near {
			return fmt.Sprintf("there is no charm %q; %s", name, suggest.Hint(name, known))
		}
	}
	return fmt.Sprintf("Coven has nothing in place of charm %q; remove application %s, or %s", name, app, suggest.Hint("", charmNames()))
}

func (sb *specBuilder) options(c catalog.Charm, app *charm.ApplicationSpec, origin *applicationOrigin) spec.Options {
	options := spec.Options{}
	for name, at := range origin.options {
		option, known := c.Option(name)
		value, present := app.Options[name]
		text, set := value.(string)
		switch {
		case !known:
			sb.report.fault(at, "%s has no option %q; %s", c.Name, name, optionHint(c, name))
		case set:
			options[name] = text
		case present && option.Default != "":
			sb.report.warn(at, "option %s has no value, so it keeps its default %q; write \"\" to empty it", name, option.Default)
		}
	}
	// Juju's own check comes next. It knows only the options that a charm lists, so no named set.
	maps.DeleteFunc(app.Options, func(name string, _ any) bool {
		_, kept := options[name]
		return !kept || catalog.IsNamedSet(name)
	})
	return options
}

func optionHint(c catalog.Charm, name string) string {
	if c.Role == catalog.Master && strings.HasPrefix(name, catalog.SetPrefix) {
		return catalog.SetNameRule
	}
	for _, other := range catalog.Charms() {
		if _, ok := other.Option(name); ok {
			return "set it on an application of " + other.Name
		}
	}
	if slices.Contains(applicationKeys, name) {
		return "it is a key of the application, so indent it like options"
	}
	return suggest.Hint(name, optionNames(c))
}

// checkEndpoint reports a name that is not among a charm's endpoints.
func checkEndpoint(r *report, at position, owner, name string, endpoints []string) bool {
	ok := slices.Contains(endpoints, name)
	if !ok && !r.tooManyFaults() {
		r.fault(at, "%s has no endpoint %q; %s", owner, name, suggest.Hint(name, endpoints))
	}
	return ok
}

// checkSpec gives each fault of the spec its line.
func (sb *specBuilder) checkSpec(s spec.Spec) {
	for _, e := range s.Check() {
		origin, ok := sb.origins.applications[e.App]
		switch {
		case !ok && sb.charmInDoubt:
			// The control plane may be the application whose charm is unknown.
		case !ok:
			sb.report.fault(sb.origins.bundle.of(keyApplications), "%v", e)
		case e.Option == "" && s.Applications[e.App].Role == catalog.Master && e.App != s.MasterApp():
			// With two control planes the spec blames the later name. Point at the one that was written later instead.
			sb.report.fault(later(origin.at, sb.origins.applications[s.MasterApp()].at), "%v", e)
		default:
			sb.report.fault(optionPosition(origin, e.Option, s.Applications[e.App].Options), "%v", e)
		}
	}
}

func optionPosition(origin *applicationOrigin, option string, values spec.Options) position {
	at := origin.options[option]
	if option == catalog.OptServiceCIDR {
		// A valid service range is at fault only for meeting the pod range.
		if _, err := catalog.ParseServiceRanges(values[option]); err == nil {
			at = later(at, origin.options[catalog.OptPodCIDR])
		}
	}
	if at.line == 0 {
		return origin.at
	}
	return at
}
