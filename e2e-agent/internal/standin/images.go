// Package standin gives a cluster's nodes images that stand in for upstream's
// test images, when there is no registry.
package standin

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"k8s.io/client-go/util/cert"

	"coven/shared/image"
	"coven/shared/payload"
)

// recipe is an image: the base layer, perhaps another of the payload, and some text files.
type recipe struct {
	layer string
	files map[string]string
	// serves adds the certificate and key that agnhost's servers read.
	serves bool
	config v1.Config
}

// recipes are keyed by the last part of the official image's name. Every tag gets the same content.
var recipes = map[string]recipe{
	"agnhost":           {layer: payload.AgnhostLayer, serves: true, config: v1.Config{Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"}}},
	"busybox":           {files: map[string]string{"usr/bin/sh": busyboxShell}, config: v1.Config{Cmd: []string{"sh"}}},
	"etcd":              {layer: payload.EtcdLayer, config: v1.Config{Cmd: []string{"etcd"}}},
	"glibc-dns-testing": {config: v1.Config{Cmd: []string{"bash"}}},
	"kitten":            demo("kitten"),
	"nautilus":          demo("nautilus"),
	"nginx":             {config: v1.Config{Cmd: []string{"nginx", "-g", "daemon off;"}}},
	"nonewprivs":        {layer: payload.NoNewPrivsLayer, config: v1.Config{Cmd: []string{"nnp"}}},
	"nonroot":           {config: v1.Config{Cmd: []string{"sh"}, User: "1234"}},
	"pause":             {config: v1.Config{Entrypoint: []string{"/pause"}, User: "65535:65535"}},
	"sample-apiserver":  {layer: payload.APIServerLayer, config: v1.Config{Entrypoint: []string{"/sample-apiserver"}}},
}

// busyboxShell runs BusyBox's shell, as the official image does. Debian's build drops variables with names like
// "a-b", which the official one keeps, so the script runs bash if there is such a variable.
const busyboxShell = `#!/usr/bin/bash
while IFS= read -rd '' variable; do
	[[ $variable =~ ^[A-Za-z_][A-Za-z0-9_]*= ]] || exec -a "$0" /usr/bin/bash "$@"
done </proc/$$/environ
exec -a "$0" /usr/bin/busybox "$@"
`

// servingFiles are a self-signed certificate and its key. No test verifies the certificate.
var servingFiles = sync.OnceValues(func() (map[string]string, error) {
	certificate, key, err := cert.GenerateSelfSignedCertKey("localhost", []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}, nil)
	return map[string]string{"localhost.crt": string(certificate), "localhost.key": string(key)}, err
})

func demo(name string) recipe {
	return recipe{
		layer: payload.AgnhostLayer, config: v1.Config{Entrypoint: []string{"/agnhost"}, Cmd: []string{"test-webserver"}},
		files: map[string]string{
			"data.json": fmt.Sprintf("{\"image\": %q}\n", name+".jpg"),
			// The test of image volumes knows the image by the name of its base.
			"etc/os-release": "NAME=\"A stand-in for Alpine Linux\"\n",
		},
	}
}

func (r recipe) image(p *payload.Payload, tag string) (v1.Image, error) {
	var layers []v1.Layer
	for _, name := range []string{payload.BaseLayer, r.layer} {
		if f, ok := p.File(name); ok {
			layers = append(layers, image.FileLayer(p.Path(name), f.SHA256, f.Size))
		}
	}
	if r.serves {
		var err error
		if r.files, err = servingFiles(); err != nil {
			return nil, err
		}
	}
	if r.files != nil {
		data, err := textLayer(r.files)
		if err != nil {
			return nil, err
		}
		layers = append(layers, static.NewLayer(data, types.OCIUncompressedLayer))
	}
	// The label gives each tag its own image ID, which tests that switch tags expect.
	r.config.Labels = map[string]string{"coven.stands-in-for": tag}
	return image.Assemble(v1.ConfigFile{Architecture: p.Arch, Config: r.config}, layers...)
}

func textLayer(files map[string]string) ([]byte, error) {
	var layer bytes.Buffer
	tw := tar.NewWriter(&layer)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		err := tw.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(files[name]))})
		if _, written := tw.Write([]byte(files[name])); err != nil || written != nil {
			return nil, errors.Join(err, written)
		}
	}
	err := tw.Close()
	return layer.Bytes(), err
}
