package bundle

import (
	"maps"
	"slices"

	"github.com/juju/charm/v12"

	"coven/cli/bundle/charmed"
	"coven/shared/suggest"
)

var applicationKeys = []string{
	keyCharm, keyNumUnits, "scale", keyTo, "options", keyConstraints, keySeries, keyBase, keyAnnotations,
	"channel", "revision", "resources", "storage", "devices", "plan", "bindings", "expose", keyExposedEndpoints, "trust",
	"offers", "placement",
}

// readApplications makes the first pass over one document's applications. The
// presence map tells Juju which keys an overlay sets.
func (r *reader) readApplications(section field) (map[string]*charm.ApplicationSpec, charm.FieldPresenceMap, bool) {
	apps, present, ok := map[string]*charm.ApplicationSpec{}, charm.FieldPresenceMap{}, r.expect(section, mapping)
	for _, entry := range section.value.fields {
		if len(apps) == maxApplications {
			r.tooManyApplications(entry.at)
			return nil, nil, false
		}
		if entry.value.kind == null && len(r.documents) > 0 {
			r.noteRemoval(entry)
			apps[entry.key] = nil
			continue
		}
		origin, defined := r.origins.applications[entry.key]
		if defined {
			r.warnEmptyMap(entry)
		} else if len(r.origins.applications) == maxApplications {
			r.tooManyApplications(entry.at)
			return nil, nil, false
		} else {
			origin = &applicationOrigin{origin: newOrigin(entry.at), options: map[string]position{}, overlaid: len(r.documents) > 0}
			r.origins.applications[entry.key] = origin
		}
		if !r.expect(entry, mapping) {
			origin.badCharm, origin.badCount = true, true
		}
		apps[entry.key], present[entry.key] = r.readApplication(entry.value, origin)
	}
	return apps, present, ok
}

func (r *reader) tooManyApplications(at position) {
	r.fault(at, "there are more than %d applications; give fewer of them more units", maxApplications)
}

func (r *reader) noteRemoval(entry field) {
	names := slices.Collect(maps.Keys(r.origins.applications))
	if slices.Contains(names, entry.key) {
		delete(r.origins.applications, entry.key)
	} else if hint, misspelt := applicationHint(entry.key, names); misspelt {
		r.fault(entry.at, "there is no application %q to remove; %s", entry.key, hint)
	} else {
		r.warn(entry.at, "there is no application %q to remove", entry.key)
	}
}

// applicationHint ends an error about an unknown application, and reports
// whether one of the names is probably meant.
func applicationHint(name string, names []string) (string, bool) {
	if other, ok := charmed.OtherName(name); ok && slices.Contains(names, other) {
		name = other
	}
	_, near := suggest.Nearest(name, names)
	return suggest.Hint(name, names), near
}

// warnEmptyMap catches an overlay's {}, which looks like a removal and is none.
func (r *reader) warnEmptyMap(f field) {
	if f.value.kind == mapping && len(f.value.fields) == 0 {
		r.warn(f.at, "%s: {} changes nothing; to remove what is there, leave out the {}", f.key)
	}
}

func (r *reader) readApplication(body *node, origin *applicationOrigin) (*charm.ApplicationSpec, charm.FieldPresenceMap) {
	app, present := &charm.ApplicationSpec{}, charm.FieldPresenceMap{}
	for _, f := range r.known(body, applicationKeys, "in an application") {
		key := f.key
		switch key {
		case keyCharm:
			app.Charm = r.word(f)
			origin.badCharm = f.value.kind != scalar && f.value.kind != null
		case keyNumUnits, "scale":
			key = keyNumUnits
			count, ok := r.unitCount(f)
			if count > 0 && app.NumUnits > 0 {
				r.fault(f.at, "scale and num_units mean the same; keep num_units")
			}
			app.NumUnits, origin.badCount = max(count, app.NumUnits), !ok
		case keyTo:
			app.To = r.readPlacements(f)
		case "options":
			r.readOptions(f, app, origin)
		case "offers":
			if f.value.kind != null {
				r.fault(f.at, "Coven cannot offer endpoints to other models; remove offers")
			}
		case "placement":
			r.fault(f.at, "placement is for Kubernetes bundles; place units on machines with the key to")
		default:
			r.readUnusedKey(f, app, origin)
		}
		present[key], origin.keys[key] = nil, f.at
	}
	return app, present
}

// readUnusedKey checks a key that has no effect here as far as Juju would
// stumble over it, since the same bundle serves both.
func (r *reader) readUnusedKey(f field, app *charm.ApplicationSpec, origin *applicationOrigin) {
	switch f.key {
	case keyConstraints:
		app.Constraints = r.word(f)
	case keySeries:
		app.Series = r.word(f)
	case keyBase:
		app.Base = r.word(f)
	case "channel":
		app.Channel = r.word(f)
	case keyAnnotations:
		r.checkAnnotations(f)
	case "bindings", keyExposedEndpoints:
		if f.value.kind == null {
			origin.endpoints = nil
		}
		origin.endpoints = append(origin.endpoints, r.fields(f)...)
	case "expose", "trust":
		r.checkBoolean(f)
	case "resources", "storage", "devices":
		r.expect(f, mapping)
	default:
		r.expect(f, scalar)
	}
	r.noEffect(f)
}

func (r *reader) readPlacements(f field) []string {
	items := f.value.items
	if f.value.kind == scalar {
		items = []*node{f.value}
	} else if !r.expect(f, list) {
		r.placementInDoubt = true
	}
	for _, item := range items {
		if item.kind != scalar {
			r.fault(item.at, "a placement must be %s, not %s; %s", scalar, item.kind, placementForms)
			r.placementInDoubt = true
			return nil
		}
	}
	return r.entries(items)
}

// readOptions hands Juju each option's text. Its merge drops an option that is
// nil, and all of them when the map is.
func (r *reader) readOptions(section field, app *charm.ApplicationSpec, origin *applicationOrigin) {
	if section.value.kind == null {
		clear(origin.options)
		return
	}
	if len(origin.options) > 0 {
		r.warnEmptyMap(section)
	}
	app.Options = map[string]any{}
	for _, f := range r.fields(section) {
		_, set := origin.options[f.key]
		app.Options[f.key], origin.options[f.key] = nil, f.at
		if f.value.kind != null {
			if text, ok := r.included(f); ok {
				app.Options[f.key] = text
			}
		} else if set {
			delete(origin.options, f.key)
		}
	}
}
