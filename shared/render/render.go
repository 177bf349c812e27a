// Package render makes the objects of the add-ons from their declarations, a payload's
// upstream templates and a cluster's values.
package render

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"coven/shared/catalog"
	"coven/shared/payload"
	"coven/shared/spec"
	"coven/templates"
	"coven/templates/addon"
)

// Addon is one rendered add-on.
type Addon struct {
	addon.Addon
	// Rendered is its objects, in the order in which to apply them. It is empty if the add-on is off.
	Rendered []*unstructured.Unstructured
	// Dormant has its objects in place of Rendered while it is turned on and its condition does not hold. Patches may still name them.
	Dormant []*unstructured.Unstructured
	// Targets is what a patch can name in it, including objects that a patch has dropped.
	Targets []addon.Target
	// TurnedOn is set if its options ask for it. Lacking then says so if the payload does not have it, and it has no objects.
	TurnedOn bool
	Lacking  error
}

// Addons renders every add-on, in the order of their list. payloadOf returns the payload
// that an add-on comes from. Equal inputs give equal objects.
func Addons(payloadOf func(name string) *payload.Payload, v Values) ([]Addon, error) {
	addons, err := render(templates.Addons, payloadOf, v)
	if err != nil {
		return nil, fmt.Errorf("cannot render the add-ons: %w", err)
	}
	return addons, nil
}

// Objects returns the objects of all the add-ons, in the order in which to apply them.
func Objects(addons []Addon) (objects []*unstructured.Unstructured) {
	for _, a := range addons {
		objects = append(objects, a.Rendered...)
	}
	sortByKind(objects)
	return objects
}

func render(declared []addon.Addon, payloadOf func(string) *payload.Payload, v Values) ([]Addon, error) {
	filler, err := newFiller(v)
	if err != nil {
		return nil, err
	}
	addons := make([]Addon, len(declared))
	var objects []*unstructured.Unstructured
	var patches []patch
	for i, a := range declared {
		if addons[i].Addon, addons[i].TurnedOn = a, v.Options.TurnedOn(a); !addons[i].TurnedOn {
			continue
		}
		p := payloadOf(a.Name)
		if a.Part != nil && !p.Serves(a) {
			if v.Options.Runs(a) {
				addons[i].Lacking = p.Lacks(a)
			}
			continue
		}
		filler.addImages(a, p)
		if addons[i].Rendered, err = unpatched(a, p, v); err != nil {
			return nil, err
		}
		for _, o := range addons[i].Rendered {
			addons[i].Targets = append(addons[i].Targets, addon.Target{Kind: o.GetKind(), Name: o.GetName()})
		}
		own, err := ownPatches(a, addons[i].Rendered, v)
		if err != nil {
			return nil, err
		}
		objects, patches = append(objects, addons[i].Rendered...), append(patches, own...)
	}
	// The operator's patches may name any add-on, so all are patched together, in place.
	if objects, err = finish(objects, patches, filler, v); err != nil {
		return nil, err
	}
	for i, a := range addons {
		addons[i].Rendered = slices.DeleteFunc(slices.Clone(a.Rendered), func(o *unstructured.Unstructured) bool { return !slices.Contains(objects, o) })
		if sortByKind(addons[i].Rendered); !v.Options.Runs(a.Addon) {
			addons[i].Dormant, addons[i].Rendered = addons[i].Rendered, nil
		}
	}
	return addons, nil
}

// finish applies the patches and the values, and returns the objects that no patch dropped.
func finish(objects []*unstructured.Unstructured, own []patch, filler filler, v Values) ([]*unstructured.Unstructured, error) {
	fromOptions, err := optionPatches(v.Options)
	if err != nil {
		return nil, err
	}
	// The patches that keep a machine from changing its host's kernel come last, so that no option undoes them.
	last := slices.DeleteFunc(slices.Clone(own), func(p patch) bool { return p.When != addon.WhenSharedKernel })
	own = slices.DeleteFunc(own, func(p patch) bool { return p.When == addon.WhenSharedKernel })
	patches := slices.DeleteFunc(slices.Concat(own, rangePatches(v), fromOptions, last), func(p patch) bool { return !v.holds(p.When) })
	for _, patch := range patches {
		if objects, err = patch.apply(objects); err != nil {
			return nil, err
		}
	}
	for _, object := range objects {
		if err := filler.fillObject(object); err != nil {
			return nil, err
		}
	}
	if err := addProxyFlags(objects, v.Options.ProxyFlags); err != nil {
		return nil, err
	}
	harden(objects, v.Options.Profile)
	// Digests come last, so that they cover the patches and the values.
	for _, patch := range patches {
		if err := patch.stampDigest(objects); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

// addImages adds the placeholders of an add-on's images.
func (f filler) addImages(a addon.Addon, p *payload.Payload) {
	for _, name := range a.Images {
		f["__"+strings.ToUpper(strings.ReplaceAll(name, "-", "_"))+"_IMAGE__"] = p.Image(name)
	}
}

// unpatched returns upstream's objects of an add-on, then Coven's own, and then those of its options.
func unpatched(a addon.Addon, p *payload.Payload, v Values) (all []*unstructured.Unstructured, err error) {
	type source struct{ name, text string }
	var sources []source
	for _, path := range a.Upstream {
		text, err := readTemplate(p, path)
		if err != nil {
			return nil, err
		}
		sources = append(sources, source{path, text})
	}
	sources = append(sources, source{"the objects of " + a.Name, a.Objects})
	for _, o := range a.Options {
		for _, object := range v.Options.Declared.Changes[o.Name].Objects {
			sources = append(sources, source{"option " + o.Name, string(object)})
		}
	}
	for _, s := range sources {
		objects, err := parseObjects(s.name, s.text, cmp.Or(a.Namespace, defaultNamespace))
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
	}
	return all, nil
}

func readTemplate(p *payload.Payload, path string) (string, error) {
	file, ok := p.File(path)
	if !ok {
		return "", fmt.Errorf("payload %s has no %s; build it again", p.Dir, path)
	}
	if err := p.Verify(file); err != nil {
		return "", err
	}
	data, err := os.ReadFile(p.Path(path))
	return string(data), err
}

// ownPatches returns an add-on's declared patches, and then those of the options that it declares. They touch only its own objects.
func ownPatches(a addon.Addon, objects []*unstructured.Unstructured, v Values) (patches []patch, err error) {
	written, err := parsePatches("the patches of "+a.Name, a.Patches)
	for _, o := range a.Options {
		for _, p := range v.Options.Declared.Changes[o.Name].Patches {
			written = append(written, patch{Patch: p, origin: "option " + o.Name})
		}
	}
	for _, p := range written {
		if p.within = objects; p.Name != addon.EveryName {
			patches = append(patches, p)
			continue
		}
		for _, o := range objects {
			if o.GetKind() == p.Kind {
				p.Name = o.GetName()
				patches = append(patches, p)
			}
		}
	}
	return patches, err
}

// optionPatches returns the patches of the catalog's options, the operator's own last.
func optionPatches(o spec.Addons) ([]patch, error) {
	patches, err := proxyPatches(o)
	for i, p := range o.Patches {
		origin := fmt.Sprintf("option %s, patch %d", catalog.OptAddonPatches, i+1)
		if p.Target() == proxyConfig && p.Merge != nil {
			return nil, fmt.Errorf("%s: kube-proxy's configuration has an option that checks it; set %s", origin, catalog.OptProxyConfig)
		}
		patches = append(patches, patch{Patch: p, origin: origin, guarded: true})
	}
	return patches, err
}

// applyOrder puts what an object refers to before it. Other kinds come last.
var applyOrder = []string{
	"Namespace", "CustomResourceDefinition", "PriorityClass", "ServiceAccount",
	"ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding",
	"ConfigMap", "Secret", "Service", "DaemonSet", "Deployment",
}

func sortByKind(objects []*unstructured.Unstructured) {
	rank := func(object *unstructured.Unstructured) int {
		if i := slices.Index(applyOrder, object.GetKind()); i >= 0 {
			return i
		}
		// Objects are deleted in reverse, and an APIService with no server keeps namespaces from being deleted.
		if object.GetKind() == "APIService" {
			return len(applyOrder) + 1
		}
		return len(applyOrder)
	}
	slices.SortStableFunc(objects, func(a, b *unstructured.Unstructured) int { return cmp.Compare(rank(a), rank(b)) })
}
