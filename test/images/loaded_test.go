//go:build cluster

package images

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	h "coven/test/harness"
)

// ociArchive remakes the toolbox as another image, in a gzipped OCI archive. It returns the file and the image's digest.
func ociArchive(t *testing.T, name, arch string) (path, digest string) {
	t.Helper()
	source, err := os.Open(h.Payload.Path("images/toolbox.tar"))
	h.Must(t, err)
	defer source.Close()
	files := map[string][]byte{}
	for entries := tar.NewReader(source); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		h.Must(t, err)
		files[header.Name], err = io.ReadAll(entries)
		h.Must(t, err)
	}
	blob := func(d v1.Descriptor) io.Reader { return bytes.NewReader(files["blobs/sha256/"+d.Digest.Hex]) }
	replace := func(d *v1.Descriptor, document any) {
		data, err := json.Marshal(document)
		h.Must(t, err)
		d.Digest.Hex, d.Size = fmt.Sprintf("%x", sha256.Sum256(data)), int64(len(data))
		files["blobs/sha256/"+d.Digest.Hex] = data
	}
	index, err := v1.ParseIndexManifest(bytes.NewReader(files["index.json"]))
	h.Must(t, err)
	image := &index.Manifests[0]
	manifest, err := v1.ParseManifest(blob(*image))
	h.Must(t, err)
	config, err := v1.ParseConfigFile(blob(manifest.Config))
	h.Must(t, err)

	config.Architecture, config.Author = arch, name
	replace(&manifest.Config, config)
	replace(image, manifest)
	image.Annotations = map[string]string{"org.opencontainers.image.ref.name": name}
	files["index.json"], err = json.Marshal(index)
	h.Must(t, err)
	delete(files, "manifest.json")

	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	for name, data := range files {
		h.Must(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(data))}))
		_, err := archive.Write(data)
		h.Must(t, err)
	}
	h.Must(t, errors.Join(archive.Close(), compressor.Close()))
	return h.File(t, "my image.tar.gz", packed.String()), image.Digest.String()
}

func runsByNameAndDigest(t *testing.T, m *h.Model) {
	path, digest := ociArchive(t, "app:1", h.Payload.Arch)
	h.Equal(t, "the output", m.Run(t, "load-image", path), "Loaded docker.io/library/app:1")
	m.PodOf(t, "by-name", h.Node(master), "app:1")
	m.PodOf(t, "by-digest", h.Node(master), "app:1@"+digest)
}

func refusesUnusableArchives(t *testing.T, m *h.Model) {
	foreign, _ := ociArchive(t, "foreign:1", "s390x")
	whole, err := os.ReadFile(foreign)
	h.Must(t, err)
	for path, want := range map[string]string{
		foreign:                                 "foreign:1 is for linux/s390x, and the nodes are linux/" + h.Payload.Arch,
		h.File(t, "junk.tar", "not an archive"): "give a whole Docker or OCI archive",
		h.File(t, "short.tar.gz", string(whole[:len(whole)/2])): "cut short",
	} {
		out := m.Fail(t, 1, "load-image", path)
		h.Contains(t, out, want)
		if strings.Contains(out, "level=") || strings.Contains(out, "DEPRECATION") {
			t.Errorf("ctr's warnings are in:\n%s", out)
		}
	}
}

func unloads(t *testing.T, m *h.Model) {
	path, _ := ociArchive(t, "example.invalid/passing:1", h.Payload.Arch)
	m.Run(t, "load-image", path)
	names := func() string { return m.Sh(t, master, "ctr --namespace k8s.io images list --quiet") }
	h.Contains(t, names(), "example.invalid/passing:1", "example.invalid/passing@sha256:")
	h.Contains(t, m.Fail(t, 1, "unload-image", "example.invalid/passing:2"), "is not a loaded image", "example.invalid/passing:1")
	h.Contains(t, m.Fail(t, 1, "unload-image", "example.invalid/passing:1"), "nothing was changed")

	m.Run(t, "unload-image", "example.invalid/passing:1", "--no-prompt")
	h.Equal(t, "whether the node still has it", strings.Contains(names(), "passing"), false)
	h.Contains(t, names(), "docker.io/library/app:1", "docker.io/library/app@sha256:")
	h.Contains(t, m.Run(t, "history"), "remove image example.invalid/passing:1")
}
