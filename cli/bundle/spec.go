package bundle

import (
	"maps"
	"slices"

	"github.com/juju/charm/v12"

	"coven/shared/catalog"
	"coven/shared/spec"
	"coven/shared/suggest"
)

// applications returns the merged applications that have a known charm. It
// leaves only catalog names for charms and options in data.
func (r *reader) applications(data *charm.BundleData) map[string]spec.Application {
	var withCharm []string
	for name, app := range data.Applications {
		if app.Charm != "" {
			withCharm = append(withCharm, name)
		}
	}
	apps := map[string]spec.Application{}
	for name, app := range data.Applications {
		origin := r.origins.applications[name]
		c, ok := catalog.ByName(charmName(app.Charm))
		if !ok {
			r.reportCharm(name, app.Charm, withCharm)
			app.Charm, app.Options = standIn, nil
			continue
		}
		app.Charm = c.Name
		apps[name] = spec.Application{Role: c.Role, Options: r.options(c, app, origin)}
		for _, f := range origin.endpoints {
			if f.key != "" {
				r.checkEndpoint(f.at, c, f.key)
			}
		}
	}
	return apps
}

func (r *reader) reportCharm(app, reference string, others []string) {
	origin := r.origins.applications[app]
	// An overlay that misspells an application adds one without a charm.
	_, misspelt := suggest.Nearest(app, others)
	switch name := charmName(reference); {
	case origin.badCharm:
	case reference != "":
		r.fault(origin.of(keyCharm), "there is no charm %q; %s", name, suggest.Hint(name, charmNames()))
	case misspelt && origin.overlaid:
		r.fault(origin.at, "application %q is new here and has no charm; %s", app, suggest.Hint(app, others))
	default:
		r.fault(origin.of(keyCharm), "application %q has no charm; for the key charm, %s", app, suggest.Hint("", charmNames()))
	}
}

func (r *reader) options(c catalog.Charm, app *charm.ApplicationSpec, origin *applicationOrigin) spec.Options {
	options := spec.Options{}
	for name, at := range origin.options {
		option, known := c.Option(name)
		value, present := app.Options[name]
		text, set := value.(string)
		switch {
		case !known:
			r.fault(at, "%s has no option %q; %s", c.Name, name, optionHint(c, name))
		case set:
			options[name] = text
		case present && option.Default != "":
			r.warn(at, "option %s has no value, so it keeps its default %q; write \"\" to empty it", name, option.Default)
		}
	}
	maps.DeleteFunc(app.Options, func(name string, _ any) bool {
		_, kept := options[name]
		return !kept
	})
	return options
}

func optionHint(c catalog.Charm, name string) string {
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

func (r *reader) checkEndpoint(at position, c catalog.Charm, name string) bool {
	_, ok := c.Endpoint(name)
	if !ok {
		r.fault(at, "%s has no endpoint %q; %s", c.Name, name, suggest.Hint(name, endpointNames(c)))
	}
	return ok
}

// checkSpec gives each fault of the spec its line.
func (r *reader) checkSpec(data *charm.BundleData, s spec.Spec) {
	for _, e := range s.Check() {
		origin, ok := r.origins.applications[e.App]
		switch {
		case !ok && len(s.Applications) < len(data.Applications):
			// The control plane may be the application whose charm is unknown.
		case !ok:
			r.fault(r.origins.bundle.of(keyApplications), "%v", e)
		case e.Option == "" && s.Applications[e.App].Role == catalog.Master && e.App != s.MasterApp():
			// The spec picks its control plane by name; the newcomer is at fault.
			r.fault(later(origin.at, r.origins.applications[s.MasterApp()].at), "%v", e)
		default:
			r.fault(optionPosition(origin, e.Option, s.Applications[e.App].Options), "%v", e)
		}
	}
}

func optionPosition(origin *applicationOrigin, option string, values spec.Options) position {
	at := origin.options[option]
	if option == catalog.OptServiceCIDR {
		// A sound service range is at fault only for meeting the pod range.
		if _, err := catalog.ParseServiceRange(values[option]); err == nil {
			at = later(at, origin.options[catalog.OptPodCIDR])
		}
	}
	if at.line == 0 {
		return origin.at
	}
	return at
}
