package build

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"coven/shared/payload"
	"coven/templates"
	declared "coven/templates/addon"
)

// optionalPart is a set of files that a payload holds only on request.
type optionalPart struct {
	name    string
	outputs func(from modules) ([]output, error)
}

func optionalParts() (parts []optionalPart) {
	for _, a := range templates.Addons {
		if a.Part != nil {
			parts = append(parts, optionalPart{a.Name, func(modules) ([]output, error) { return addonImages(a) }})
		}
	}
	return append(parts, optionalPart{payload.Suite, suite}, optionalPart{payload.StandIns, standIns})
}

// OptionalParts lists the names that Variant.With takes.
func OptionalParts() []string {
	var names []string
	for _, part := range optionalParts() {
		names = append(names, part.name)
	}
	return names
}

// optionalOutputs keeps to the order of optionalParts, so that neither the order
// of the names nor a repeated one changes the payload.
func optionalOutputs(names []string, from modules) ([]output, error) {
	for _, name := range names {
		if !slices.Contains(OptionalParts(), name) {
			return nil, fmt.Errorf("there is no optional part %q; choose from: %s", name, strings.Join(OptionalParts(), ", "))
		}
	}
	var all []output
	for _, part := range optionalParts() {
		if !slices.Contains(names, part.name) {
			continue
		}
		outputs, err := part.outputs(from)
		if err != nil {
			return nil, err
		}
		all = append(all, outputs...)
	}
	return all, nil
}

// addonImages lists the images of an add-on's part.
func addonImages(a declared.Addon) (outputs []output, err error) {
	p, err := parsePins(a.Part.GoMod)
	if err != nil {
		return nil, err
	}
	version := p.versions[a.Part.Module]
	var stamps []string
	if a.Part.VersionVariable != "" {
		stamps = append(stamps, "-X "+a.Part.VersionVariable+"="+version)
	}
	m := &module{Name: a.Name, Files: []source{{"go.mod", a.Part.GoMod}, {"go.sum", a.Part.GoSum}}, Flags: goFlags(sharedTags, stamps...)}
	for _, name := range a.Images {
		main := &program{Name: name, Module: m, Package: a.Part.Programs[name]}
		outputs = append(outputs, archive(payload.UseNode, main, image{Name: payload.ImageName(name, version), User: nonRoot}))
	}
	return outputs, nil
}

// PartImages returns the full names of the images that this Coven builds for an add-on's part.
func PartImages(a declared.Addon) (names []string, err error) {
	outputs, err := addonImages(a)
	for _, o := range outputs {
		names = append(names, o.File.Image)
	}
	return names, err
}

// Part returns a payload that has the images of an add-on's part, for the architecture of opts.Variant.
// It takes any in the cache that has them, and otherwise builds one that holds nothing else.
func Part(ctx context.Context, opts Options, a declared.Addon) (*payload.Payload, error) {
	r, err := pinnedRecipe(Variant{Arch: opts.Variant.Arch, With: []string{a.Name}})
	if err != nil {
		return nil, err
	}
	names, err := PartImages(a)
	if err != nil {
		return nil, err
	}
	p, err := r.onlyImages(ctx, opts, names)
	if err != nil {
		return nil, fmt.Errorf("cannot build %s: %w", a.Name, err)
	}
	return p, nil
}

// onlyImages finds or builds the recipe's images of those names.
func (r recipe) onlyImages(ctx context.Context, opts Options, names []string) (*payload.Payload, error) {
	r.outputs = slices.DeleteFunc(slices.Clone(r.outputs), func(o output) bool { return !slices.Contains(names, o.File.Image) })
	if p, ok := findPayload(opts.Cache, func(p *payload.Payload) bool {
		return p.Arch == r.manifest.Arch && !slices.ContainsFunc(r.outputs, func(o output) bool {
			f, _ := p.File(o.File.Path)
			return f.Image != o.File.Image || p.Verify(f) != nil
		})
	}); ok {
		return p, nil
	}
	return r.build(ctx, opts)
}

var (
	suiteProgram = program{Name: "e2e.test", Package: kubernetesModule + "/test/e2e", Test: true}
	suiteRunner  = program{Name: "ginkgo", Package: "github.com/onsi/ginkgo/v2/ginkgo"}
)

func suite(from modules) ([]output, error) {
	return []output{binary(payload.UseE2E, "bin", from.kube(suiteProgram)), binary(payload.UseE2E, "bin", from.kube(suiteRunner))}, nil
}

// standIns are always of the pins, whichever Kubernetes the payload has.
func standIns(from modules) ([]output, error) {
	pauseSources, err := ownSources("pause")
	if err != nil {
		return nil, err
	}
	of := func(path, name, pkg string, l layer) output {
		return output{File: payload.File{Path: path, Use: payload.UseE2E}, Program: &program{Name: name, Module: from.kubernetes, Package: pkg}, Layer: &l}
	}
	const images = kubernetesModule + "/test/images/"
	return []output{
		{
			File: payload.File{Path: payload.BaseLayer, Use: payload.UseE2E}, Layer: &baseLayer,
			Program: &program{Name: "pause", Module: from.own, Package: "./pause", Sources: pauseSources},
		},
		of(payload.AgnhostLayer, "agnhost", images+"agnhost", layer{Path: "/agnhost", Mode: 0o755, Files: []layerFile{{path: "/agnhost-2", link: "agnhost"}}}),
		of(payload.NoNewPrivsLayer, "nonewprivs", images+"nonewprivs", layer{Path: "/usr/local/bin/nnp", Mode: 0o6755}),
		of(payload.APIServerLayer, "sample-apiserver", "k8s.io/sample-apiserver", layer{Path: "/sample-apiserver", Mode: 0o755}),
		of(payload.EtcdLayer, "etcd", etcdModule, layer{Path: "/usr/local/bin/etcd", Mode: 0o755}),
	}, nil
}

// baseLayer is under every stand-in. Like upstream's bases it is mostly BusyBox.
var baseLayer = layer{
	Path: "/pause", Mode: 0o755,
	Packages: []string{"bash", "bind9-dnsutils", "busybox", "curl", "iproute2", "libc-bin", "netbase", "netcat-openbsd", "nginx", "socat"},
	Files: []layerFile{
		// BusyBox's shell drops variables with a dash in their names, and prefers its own nc, which lacks -u and -v.
		{path: "/usr/bin/sh", link: "bash"},
		{path: "/usr/bin/nc", link: "nc.openbsd"},
		{path: "/var/run", link: "../run"},
		{path: "/uploads/.keep", mode: 0o644},
		{path: "/etc/passwd", mode: 0o644, text: "root:x:0:0::/root:/bin/sh\nuser-defined-in-image:x:1000:1000::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"},
		{path: "/etc/group", mode: 0o644, text: "root:x:0:\nuser-defined-in-image:x:1000:\ngroup-defined-in-image:x:50000:user-defined-in-image\nnobody:x:65534:\n"},
		{path: "/etc/nsswitch.conf", mode: 0o644, text: "passwd: files\ngroup: files\nhosts: files dns\nprotocols: files\nservices: files\n"},
		{path: "/etc/nginx/nginx.conf", mode: 0o644, text: `user nobody nobody;
error_log stderr;
events {}
http {
  access_log /dev/stdout;
  server { listen 80; root /usr/share/nginx/html; }
}
`},
	},
}
