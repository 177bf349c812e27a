package image

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"compress/bzip2"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

const (
	// maxDocumentBytes is containerd's own limit for a manifest.
	maxDocumentBytes = 4 << 20
	// maxDepth bounds how deeply indexes may nest.
	maxDepth = 5
)

// CheckPlatform refuses a Docker or OCI archive that has an image with no variant for Linux on arch. Any other
// fault is left for the runtime to find.
func CheckPlatform(file io.ReadSeeker, arch string) error {
	want := "linux/" + arch
	byName := archive{file}.platforms()
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if has := slices.Compact(slices.Sorted(slices.Values(byName[name]))); len(has) > 0 && !slices.Contains(has, want) {
			return fmt.Errorf("%s is for %s, and the nodes are %s; build or pull it with --platform %[3]s, and save it again",
				cmp.Or(name, "the image"), strings.Join(has, " and "), want)
		}
	}
	return nil
}

type archive struct{ file io.ReadSeeker }

type descriptor struct {
	Digest      string
	Annotations map[string]string
}

// platforms lists, by name, the platforms of each image that the archive really holds.
// An index may list more of them: "docker save" leaves out those that were never pulled.
func (a archive) platforms() map[string][]string {
	byName := map[string][]string{}
	index := decode[struct{ Manifests []descriptor }](a, "index.json")
	for _, d := range index.Manifests {
		name := cmp.Or(d.Annotations["io.containerd.image.name"], d.Annotations["org.opencontainers.image.ref.name"])
		byName[name] = append(byName[name], a.platformsUnder(d, maxDepth)...)
	}
	if len(byName) > 0 {
		return byName
	}
	type dockerImage struct {
		Config   string
		RepoTags []string
	}
	for _, image := range decode[[]dockerImage](a, "manifest.json") {
		for _, name := range image.RepoTags {
			byName[name] = append(byName[name], a.platformIn(image.Config)...)
		}
	}
	return byName
}

// platformsUnder follows an index or a manifest down to the images' configurations.
func (a archive) platformsUnder(d descriptor, depth int) []string {
	if depth == 0 {
		return nil
	}
	document := decode[struct {
		Manifests []descriptor
		Config    descriptor
	}](a, d.path())
	platforms := a.platformIn(document.Config.path())
	for _, child := range document.Manifests {
		platforms = append(platforms, a.platformsUnder(child, depth-1)...)
	}
	return platforms
}

func (d descriptor) path() string { return path.Join("blobs", strings.Replace(d.Digest, ":", "/", 1)) }

func (a archive) platformIn(configPath string) []string {
	config := decode[struct{ OS, Architecture string }](a, configPath)
	// BuildKit stores attestations as images for unknown/unknown.
	if config.Architecture == "" || config.Architecture == "unknown" {
		return nil
	}
	return []string{config.OS + "/" + config.Architecture}
}

// decode reads a JSON file of the archive. One that is absent or damaged gives the zero value.
func decode[T any](a archive, name string) (value T) {
	if _, err := a.file.Seek(0, io.SeekStart); err != nil {
		return value
	}
	for entries := tar.NewReader(a.file); ; {
		header, err := entries.Next()
		if err != nil {
			return value
		}
		if path.Clean(header.Name) == path.Clean(name) {
			_ = json.NewDecoder(io.LimitReader(entries, maxDocumentBytes)).Decode(&value)
			return value
		}
	}
}

// Decompress returns the tar archive in r. Like "docker load", it takes gzip, bzip2, xz, zstd or no compression.
func Decompress(r io.Reader) (io.ReadCloser, error) {
	in := bufio.NewReaderSize(r, 1<<20)
	// A short read matches no format, and any error comes again with the next read.
	start, _ := in.Peek(6)
	switch {
	case bytes.HasPrefix(start, []byte("\x1f\x8b")):
		return gzip.NewReader(in)
	case bytes.HasPrefix(start, []byte("BZh")):
		return io.NopCloser(bzip2.NewReader(in)), nil
	case bytes.HasPrefix(start, []byte("\xfd7zXZ\x00")):
		plain, err := xz.NewReader(in)
		return io.NopCloser(plain), err
	// pzstd starts with a frame that readers skip.
	case bytes.HasPrefix(start, []byte("\x28\xb5\x2f\xfd")), bytes.HasPrefix(start, []byte("\x50\x2a\x4d\x18")):
		plain, err := zstd.NewReader(in)
		if err != nil {
			return nil, err
		}
		return plain.IOReadCloser(), nil
	}
	return io.NopCloser(in), nil
}
