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
func (l *loader) readApplications(section field) (map[string]*charm.ApplicationSpec, charm.FieldPresenceMap, bool) {
	apps, present, ok := map[string]*charm.ApplicationSpec{}, charm.FieldPresenceMap{}, l.values.expect(section, mapping)
	for _, entry := range section.value.fields {
		if len(apps) == maxApplications {
			l.tooManyApplications(entry.at)
			return nil, nil, false
		}
		if entry.value.kind == null && len(l.documents) > 0 {
			l.noteRemoval(entry)
			apps[entry.key] = nil
			continue
		}
		origin, defined := l.origins.applications[entry.key]
		if defined {
			l.warnEmptyMap(entry)
		} else if len(l.origins.applications) == maxApplications {
			l.tooManyApplications(entry.at)
			return nil, nil, false
		} else {
			origin = &applicationOrigin{origin: newOrigin(entry.at), options: map[string]position{}, overlaid: len(l.documents) > 0}
			l.origins.applications[entry.key] = origin
		}
		if !l.values.expect(entry, mapping) {
			origin.badCharm, origin.badCount = true, true
		}
		apps[entry.key], present[entry.key] = l.readApplication(entry.value, origin)
	}
	return apps, present, ok
}

func (l *loader) tooManyApplications(at position) {
	l.report.fault(at, "there are more than %d applications; give fewer of them more units", maxApplications)
}

func (l *loader) noteRemoval(entry field) {
	names := slices.Collect(maps.Keys(l.origins.applications))
	if slices.Contains(names, entry.key) {
		delete(l.origins.applications, entry.key)
	} else if hint, misspelt := applicationHint(entry.key, names); misspelt {
		l.report.fault(entry.at, "there is no application %q to remove; %s", entry.key, hint)
	} else {
		l.report.warn(entry.at, "there is no application %q to remove", entry.key)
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
func (l *loader) warnEmptyMap(f field) {
	if f.value.kind == mapping && len(f.value.fields) == 0 {
		l.report.warn(f.at, "%s: {} changes nothing; to remove what is there, leave out the {}", f.key)
	}
}

func (l *loader) readApplication(body *node, origin *applicationOrigin) (*charm.ApplicationSpec, charm.FieldPresenceMap) {
	app, present := &charm.ApplicationSpec{}, charm.FieldPresenceMap{}
	for _, f := range l.values.known(body, applicationKeys, "in an application") {
		key := f.key
		switch key {
		case keyCharm:
			app.Charm = l.values.word(f)
			origin.badCharm = f.value.kind != scalar && f.value.kind != null
		case keyNumUnits, "scale":
			key = keyNumUnits
			count, ok := l.values.unitCount(f)
			if count > 0 && app.NumUnits > 0 {
				l.report.fault(f.at, "scale and num_units mean the same; keep num_units")
			}
			app.NumUnits, origin.badCount = max(count, app.NumUnits), !ok
		case keyTo:
			app.To = l.readPlacements(f)
		case "options":
			l.readOptions(f, app, origin)
		case "offers":
			if f.value.kind != null {
				l.report.fault(f.at, "Coven cannot offer endpoints to other models; remove offers")
			}
		case "placement":
			l.report.fault(f.at, "placement is for Kubernetes bundles; place units on machines with the key to")
		default:
			l.readUnusedKey(f, app, origin)
		}
		present[key], origin.keys[key] = nil, f.at
	}
	return app, present
}

// readUnusedKey reads a key that has no effect on the spec. It still reports what Juju
// would refuse, since the same bundle serves both.
func (l *loader) readUnusedKey(f field, app *charm.ApplicationSpec, origin *applicationOrigin) {
	switch f.key {
	case keyConstraints:
		app.Constraints = l.values.word(f)
	case keySeries:
		app.Series = l.values.word(f)
	case keyBase:
		app.Base = l.values.word(f)
	case "channel":
		app.Channel = l.values.word(f)
	case keyAnnotations:
		l.values.checkAnnotations(f)
	case "bindings", keyExposedEndpoints:
		if f.value.kind == null {
			origin.endpoints = nil
		}
		origin.endpoints = append(origin.endpoints, l.values.fields(f)...)
	case "expose", "trust":
		l.values.checkBoolean(f)
	case "resources", "storage", "devices":
		l.values.expect(f, mapping)
	default:
		l.values.expect(f, scalar)
	}
	l.values.noEffect(f)
}

func (l *loader) readPlacements(f field) []string {
	items := f.value.items
	if f.value.kind == scalar {
		items = []*node{f.value}
	} else if !l.values.expect(f, list) {
		l.origins.placementUnread = true
	}
	for _, item := range items {
		if item.kind != scalar {
			l.report.fault(item.at, "a placement must be %s, not %s; %s", scalar, item.kind, placementForms)
			l.origins.placementUnread = true
			return nil
		}
	}
	return l.entries(items)
}

// readOptions gives Juju each option's text. Juju's merge removes an option whose
// value is nil, and all options if the map is nil.
func (l *loader) readOptions(section field, app *charm.ApplicationSpec, origin *applicationOrigin) {
	if section.value.kind == null {
		clear(origin.options)
		return
	}
	if len(origin.options) > 0 {
		l.warnEmptyMap(section)
	}
	app.Options = map[string]any{}
	for _, f := range l.values.fields(section) {
		_, set := origin.options[f.key]
		app.Options[f.key], origin.options[f.key] = nil, f.at
		if f.value.kind != null {
			if text, ok := l.values.included(f); ok {
				app.Options[f.key] = text
			}
		} else if set {
			delete(origin.options, f.key)
		}
	}
}
