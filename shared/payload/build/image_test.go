package build

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"coven/shared/payload"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func TestImageArchive(t *testing.T) {
	dir := t.TempDir()
	binary, dst := filepath.Join(dir, "program"), filepath.Join(dir, "image.tar")
	must(t, os.WriteFile(binary, []byte("code"), 0o600))
	img := image{Name: "example.invalid/dns:v1", Path: "/dns", Args: []string{"serve"}, User: nonRoot, BindsLowPorts: true, NeedsNft: true}
	tool := nft{files: []layerFile{{path: "/usr/sbin/nft", mode: 0o755, text: "nft"}}}
	must(t, img.write(t.Context(), "arm64", binary, tool, dst))

	tag, err := name.NewTag(img.Name)
	must(t, err)
	read, err := tarball.ImageFromPath(dst, &tag)
	must(t, err)
	file, err := read.ConfigFile()
	must(t, err)
	if c := file.Config; file.Architecture != "arm64" || c.User != nonRoot || !slices.Equal(slices.Concat(c.Entrypoint, c.Cmd), []string{"/dns", "serve"}) {
		t.Errorf("the configuration is %+v", c)
	}
	layer, err := read.LayerByDiffID(file.RootFS.DiffIDs[0])
	must(t, err)
	stream, err := layer.Uncompressed()
	must(t, err)
	defer func() { _ = stream.Close() }()
	headers := make(map[string]tar.Header)
	for entries := tar.NewReader(stream); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		headers[header.Name] = *header
	}
	for path, mode := range map[string]int64{"dns": 0o755, "tmp/": 0o1777, "usr/": 0o755, "usr/sbin/nft": 0o755, "etc/passwd": 0o644} {
		if headers[path].Mode != mode {
			t.Errorf("%s has mode %o, want %o", path, headers[path].Mode, mode)
		}
	}
	if headers["dns"].PAXRecords["SCHILY.xattr.security.capability"] != bindCapability {
		t.Error("the program cannot bind low ports")
	}
}

// A static pod restarts when its archive's checksum changes, so no upgrade of a library may change the bytes.
func TestImageArchiveKeepsItsBytes(t *testing.T) {
	dir := t.TempDir()
	binary, dst := filepath.Join(dir, "program"), filepath.Join(dir, "image.tar")
	must(t, os.WriteFile(binary, []byte("code"), 0o600))
	img := image{Name: "example.invalid/dns:v1", Path: "/dns", Args: []string{"serve"}, User: nonRoot, BindsLowPorts: true, NeedsNft: true}
	must(t, img.write(t.Context(), "arm64", binary, nft{libraryDirs: []string{"/lib"}}, dst))
	if sum, _, err := payload.Checksum(dst); err != nil || sum != "ea93c200e635a31d3e32f8d3c455a279718305da45a5705af77dfeb6a38b877d" {
		t.Errorf("the archive's checksum is %s, %v; if it must change, raise format", sum, err)
	}
}
