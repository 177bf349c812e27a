package build

import (
	"fmt"
	"slices"
	"strings"

	"coven/shared/payload"
	"coven/templates"
	declared "coven/templates/addon"
)

// optionalParts are the sets of files that a payload holds only on request.
var optionalParts = []struct {
	name    string
	outputs func(from modules) ([]output, error)
}{{payload.Suite, suite}, {payload.StandIns, standIns}}

// OptionalParts lists the names of the parts that Variant.With adds.
func OptionalParts() []string {
	var names []string
	for _, part := range optionalParts {
		names = append(names, part.name)
	}
	return names
}

// optionalOutputs keeps to the order of optionalParts, so that neither the order of the
// names nor a repeated one changes the payload. An add-on's name adds nothing: every payload has those.
func optionalOutputs(names []string, from modules) ([]output, error) {
	for _, name := range names {
		if !slices.Contains(OptionalParts(), name) && !slices.ContainsFunc(templates.Addons, func(a declared.Addon) bool { return a.Name == name }) {
			return nil, fmt.Errorf("there is no optional part %q; choose from: %s", name, strings.Join(OptionalParts(), ", "))
		}
	}
	var all []output
	for _, part := range optionalParts {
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
		of(payload.AgnhostLayer, "agnhost", images+"agnhost", layer{Path: "/agnhost", Mode: 0o755, Files: agnhostFiles}),
		of(payload.NoNewPrivsLayer, "nonewprivs", images+"nonewprivs", layer{Path: "/usr/local/bin/nnp", Mode: 0o6755}),
		of(payload.APIServerLayer, "sample-apiserver", "k8s.io/sample-apiserver", layer{Path: "/sample-apiserver", Mode: 0o755}),
		of(payload.EtcdLayer, "etcd", etcdModule, layer{Path: "/usr/local/bin/etcd", Mode: 0o755}),
	}, nil
}

// agnhostFiles name a user and a group that tests look for there. Other tests want those IDs to have no names in BusyBox.
var agnhostFiles = []layerFile{
	{path: "/agnhost-2", link: "agnhost"},
	{path: "/etc/passwd", mode: 0o644, text: "root:x:0:0::/root:/bin/sh\nuser-defined-in-image:x:1000:1000::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"},
	{path: "/etc/group", mode: 0o644, text: "root:x:0:\nuser-defined-in-image:x:1000:\ngroup-defined-in-image:x:50000:user-defined-in-image\nnobody:x:65534:\n"},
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
		{path: "/etc/passwd", mode: 0o644, text: "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"},
		{path: "/etc/group", mode: 0o644, text: "root:x:0:\nnobody:x:65534:\n"},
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
