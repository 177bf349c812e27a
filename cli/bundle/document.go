package bundle

import (
	"slices"
	"strings"

	"github.com/juju/charm/v12"

	"coven/shared/suggest"
)

// The keys that more than one step refers to.
const (
	keyApplications     = "applications"
	keyAnnotations      = "annotations"
	keyBase             = "base"
	keyCharm            = "charm"
	keyConstraints      = "constraints"
	keyDefaultBase      = "default-base"
	keyExposedEndpoints = "exposed-endpoints"
	keyNumUnits         = "num_units"
	keySeries           = "series"
	keyTo               = "to"
)

var (
	bundleKeys  = []string{keyApplications, "machines", "relations", keySeries, keyDefaultBase, "description", "tags", "saas", "bundle"}
	machineKeys = []string{keyConstraints, keyAnnotations, keySeries, keyBase}
	// storeKeys describe a published bundle to Charmhub.
	storeKeys = []string{"name", "summary", "type", "docs", "issues", "source", "website"}
)

// readDocument turns one document into the form that Juju merges. It returns
// false when the document's applications stay unread.
func (l *loader) readDocument(root *node) bool {
	if root.kind != mapping {
		l.report.fault(root.at, "a bundle must be %s, not %s; start it with the key applications", mapping, root.kind)
		return false
	}
	if len(l.documents) == 0 {
		l.origins.bundle.at = root.at
	}
	data, present, ok := &charm.BundleData{}, charm.FieldPresenceMap{}, true
	for _, f := range l.values.known(l.standardKeys(root), bundleKeys, "at the top of a bundle") {
		l.origins.bundle.keys[f.key] = f.at
		switch f.key {
		case keyApplications:
			data.Applications, present[f.key], ok = l.readApplications(f)
		case "machines":
			data.Machines = l.readMachines(f)
		case "relations":
			data.Relations = l.readRelations(f)
		case "saas":
			data.Saas = l.readSaas(f)
		case keySeries:
			data.Series = l.values.word(f)
			l.values.noEffect(f)
		case keyDefaultBase:
			data.DefaultBase = l.values.word(f)
			l.values.noEffect(f)
		case "tags":
			l.values.noEffect(f)
		case "bundle":
			if bundleType := l.values.word(f); bundleType != "" {
				l.report.fault(f.at, "this is a %q bundle, and Coven deploys only to machines; use a bundle without the key bundle", bundleType)
			}
		}
		// Juju skips an overlay whose presence map is empty.
		if _, set := present[f.key]; !set {
			present[f.key] = nil
		}
	}
	l.documents = append(l.documents, &charm.BundleDataPart{Data: data, PresenceMap: present})
	return ok
}

// standardKeys renames old spellings of top-level keys, and drops those that only hold anchors or describe the bundle.
func (l *loader) standardKeys(root *node) *node {
	standard := &node{kind: mapping, at: root.at}
	for _, f := range root.fields {
		_, misspelt := suggest.Nearest(f.key, bundleKeys)
		switch {
		case slices.Contains(bundleKeys, f.key):
		case f.key == "services" && root.has(keyApplications):
			l.report.fault(f.at, "services is the old name of applications, which is here too; move its entries there")
			continue
		case f.key == "services":
			l.report.warn(f.at, "services is the old name of applications, and Juju no longer reads it; rename it")
			f.key = keyApplications
		case f.value.anchored, f.value.holdsAnchor && !misspelt, strings.HasPrefix(f.key, "x-"):
			// YAML has no other place to define anchors.
			continue
		case f.key == keyBase && !root.has(keyDefaultBase):
			f.key = keyDefaultBase
		case slices.Contains(storeKeys, f.key):
			l.values.noEffect(f)
			continue
		}
		standard.fields = append(standard.fields, f)
	}
	return standard
}

func (l *loader) readMachines(section field) map[string]*charm.MachineSpec {
	if !l.values.expect(section, mapping) {
		l.origins.machinesUnread = true
	}
	if section.value.kind != mapping {
		return nil
	}
	machines := map[string]*charm.MachineSpec{}
	l.origins.machines = map[string]origin{}
	for _, entry := range section.value.fields {
		machine, origin := &charm.MachineSpec{}, newOrigin(entry.at)
		machines[entry.key], l.origins.machines[entry.key] = machine, origin
		l.values.expect(entry, mapping)
		for _, f := range l.values.known(entry.value, machineKeys, "in a machine") {
			origin.keys[f.key] = f.at
			switch f.key {
			case keyConstraints:
				machine.Constraints = l.values.word(f)
			case keySeries:
				machine.Series = l.values.word(f)
			case keyBase:
				machine.Base = l.values.word(f)
			case keyAnnotations:
				l.values.checkAnnotations(f)
			}
			l.values.noEffect(f)
		}
	}
	return machines
}

func (l *loader) readRelations(section field) [][]string {
	l.values.expect(section, list)
	var relations [][]string
	for _, item := range section.value.items {
		if len(item.items) != 2 || item.items[0].kind != scalar || item.items[1].kind != scalar {
			l.report.fault(item.at, `a relation must be a pair of endpoints; write it like ["master:kube-control", "worker:kube-control"]`)
			continue
		}
		relations = append(relations, l.entries(item.items))
	}
	return relations
}

// entries returns the text of scalars and notes the origin of each.
func (l *loader) entries(items []*node) []string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = strings.TrimSpace(item.text)
		l.origins.entries[&texts[i]] = item.at
	}
	return texts
}

// readSaas keeps the entries until after the merge, where an overlay may have
// removed them.
func (l *loader) readSaas(section field) map[string]*charm.SaasSpec {
	saas := map[string]*charm.SaasSpec{}
	for _, f := range l.values.fields(section) {
		saas[f.key], l.origins.saas[f.key] = nil, f.at
		if f.value.kind != null {
			saas[f.key] = &charm.SaasSpec{}
		}
	}
	return saas
}
