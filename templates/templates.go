// Package templates renders a cluster's add-ons: the upstream templates that a
// payload carries, Coven's extra objects, and Coven's patches on top.
package templates

import (
	"cmp"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"coven/shared/catalog"
	"coven/shared/payload"
)

// Lock is the text of upstream.lock, which package vendoring interprets.
//
//go:embed upstream.lock
var Lock string

//go:embed patches/*.yaml patches/optional/*.yaml extra/*.yaml
var own embed.FS

// applyOrder puts what an object refers to before it. Other kinds come last.
var applyOrder = []string{
	"Namespace", "CustomResourceDefinition", "PriorityClass", "ServiceAccount",
	"ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding",
	"ConfigMap", "Secret", "Service", "DaemonSet", "Deployment",
}

// Render returns the add-ons of p for a cluster, in the order in which to apply
// them server-side. Equal inputs give equal objects.
func Render(p *payload.Payload, v Values) ([]*unstructured.Unstructured, error) {
	objects, err := render(p, v, own)
	if err != nil {
		return nil, fmt.Errorf("cannot render the add-ons: %w", err)
	}
	return objects, nil
}

func render(p *payload.Payload, v Values, own fs.FS) ([]*unstructured.Unstructured, error) {
	filler, err := newFiller(p.Manifest, v)
	if err != nil {
		return nil, err
	}
	objects, err := upstreamObjects(p)
	if err != nil {
		return nil, err
	}
	extra, err := parseFiles(own, "extra/*.yaml", parseObjects)
	if err != nil {
		return nil, err
	}
	metrics, err := metricsObjects(p, v)
	if err != nil {
		return nil, err
	}
	objects = slices.Concat(objects, extra, metrics)
	patches, err := parseFiles(own, "patches/*.yaml", parsePatches)
	if err != nil {
		return nil, err
	}
	if v.HostNft {
		hostNft, err := parseFiles(own, "patches/optional/host-nft.yaml", parsePatches)
		if err != nil {
			return nil, err
		}
		patches = append(patches, hostNft...)
	}
	optional, err := optionPatches(v.Options)
	if err != nil {
		return nil, err
	}
	// No option may undo what keeps a machine from changing its host's kernel.
	last := slices.DeleteFunc(slices.Clone(patches), func(p patch) bool { return p.When != catalog.WhenSharedKernel })
	patches = slices.DeleteFunc(patches, func(p patch) bool { return p.When == catalog.WhenSharedKernel })
	patches = slices.DeleteFunc(slices.Concat(patches, optional, last), func(p patch) bool {
		return p.When == catalog.WhenSharedKernel && !v.SharedKernel || p.When == catalog.WhenOneNode && !v.OneNode
	})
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
	// Digests come last, so that they cover the patches and the values.
	for _, patch := range patches {
		if err := patch.stampDigest(objects); err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(objects, func(a, b *unstructured.Unstructured) int { return cmp.Compare(rank(a), rank(b)) })
	return objects, nil
}

func upstreamObjects(p *payload.Payload) ([]*unstructured.Unstructured, error) {
	var all []*unstructured.Unstructured
	for _, path := range []string{payload.KubeProxyTemplate, payload.CoreDNSTemplate} {
		file, ok := p.File(path)
		if !ok {
			return nil, fmt.Errorf("payload %s has no %s; build it again", p.Dir, path)
		}
		if err := p.Verify(file); err != nil {
			return nil, err
		}
		data, err := os.ReadFile(p.Path(path))
		if err != nil {
			return nil, err
		}
		objects, err := parseObjects(path, data)
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
	}
	return all, nil
}

// parseFiles parses the files that match pattern, in the order of their names.
func parseFiles[T any](files fs.FS, pattern string, parse func(name string, data []byte) ([]T, error)) ([]T, error) {
	names, err := fs.Glob(files, pattern)
	if err != nil {
		return nil, err
	}
	var all []T
	for _, name := range names {
		data, err := fs.ReadFile(files, name)
		if err != nil {
			return nil, err
		}
		parsed, err := parse(name, data)
		if err != nil {
			return nil, err
		}
		all = append(all, parsed...)
	}
	return all, nil
}

func rank(object *unstructured.Unstructured) int {
	if i := slices.Index(applyOrder, object.GetKind()); i >= 0 {
		return i
	}
	// Objects are deleted in reverse, and an APIService with no server keeps namespaces from being deleted.
	if object.GetKind() == "APIService" {
		return len(applyOrder) + 1
	}
	return len(applyOrder)
}
