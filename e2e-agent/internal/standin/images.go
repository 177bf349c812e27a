// Package standin gives a cluster's nodes images that stand in for upstream's
// test images, when there is no registry.
package standin

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"k8s.io/client-go/util/cert"

	"coven/shared/host"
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

// recipes are by the last part of the official image's name. Any tag gets the same content.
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

// busyboxShell is BusyBox's, as in the official image. Debian's build of it drops
// variables with names like "a-b", which the official one passes on, so bash takes those cases.
const busyboxShell = `#!/usr/bin/bash
while IFS= read -rd '' variable; do
	[[ $variable =~ ^[A-Za-z_][A-Za-z0-9_]*= ]] || exec -a "$0" /usr/bin/bash "$@"
done </proc/$$/environ
exec -a "$0" /usr/bin/busybox "$@"
`

// servingFiles guard nothing: no test verifies the certificate.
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

// blob is a file of the payload, or data.
type blob struct {
	path string
	data []byte
}

// image is a manifest, and the blobs that it names by their digests.
type image struct {
	manifest []byte
	blobs    map[v1.Hash]blob
}

func digestOf(data []byte) v1.Hash { return v1.Hash{Algorithm: "sha256", Hex: host.Digest(data)} }

func (r recipe) image(p *payload.Payload, tag string) (image, error) {
	img := image{blobs: map[v1.Hash]blob{}}
	add := func(mediaType types.MediaType, data []byte) v1.Descriptor {
		img.blobs[digestOf(data)] = blob{data: data}
		return v1.Descriptor{MediaType: mediaType, Size: int64(len(data)), Digest: digestOf(data)}
	}
	var layers []v1.Descriptor
	for _, name := range []string{payload.BaseLayer, r.layer} {
		if f, ok := p.File(name); ok {
			digest := v1.Hash{Algorithm: "sha256", Hex: f.SHA256}
			img.blobs[digest] = blob{path: p.Path(name)}
			layers = append(layers, v1.Descriptor{MediaType: types.OCIUncompressedLayer, Size: f.Size, Digest: digest})
		}
	}
	if r.serves {
		var err error
		if r.files, err = servingFiles(); err != nil {
			return img, err
		}
	}
	if r.files != nil {
		data, err := textLayer(r.files)
		if err != nil {
			return img, err
		}
		layers = append(layers, add(types.OCIUncompressedLayer, data))
	}
	file := v1.ConfigFile{OS: "linux", Architecture: p.Arch, RootFS: v1.RootFS{Type: "layers"}, Config: r.config}
	file.Config.Env = []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	// Tests that move from one tag to another expect another image.
	file.Config.Labels = map[string]string{"coven.stands-in-for": tag}
	for _, layer := range layers {
		file.RootFS.DiffIDs = append(file.RootFS.DiffIDs, layer.Digest)
	}
	config, err := json.Marshal(file)
	if err != nil {
		return img, err
	}
	img.manifest, err = json.Marshal(v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: add(types.OCIConfigJSON, config), Layers: layers})
	return img, err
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
