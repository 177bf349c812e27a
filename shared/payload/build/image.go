package build

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	oci "coven/shared/image"
	"coven/shared/payload"
)

const nonRoot = "65532:65532"

// image is a one-layer image that runs a static program.
type image struct {
	Name string
	// Path is where the program is, and the entrypoint.
	Path string
	Args []string
	// User is root if it is empty.
	User string
	// BindsLowPorts lets a user other than root listen below port 1024.
	BindsLowPorts bool
	// NeedsNft adds the nft of the build host's distribution.
	NeedsNft bool
}

func (img image) files(binary string, n nft) []layerFile {
	program := layerFile{path: img.Path, mode: 0o755, source: binary, bindsLowPorts: img.BindsLowPorts}
	files := []layerFile{
		program,
		{path: "/etc/passwd", mode: 0o644, text: "root:x:0:0::/:/sbin/nologin\nnonroot:x:65532:65532::/tmp:/sbin/nologin\n"},
		{path: "/etc/group", mode: 0o644, text: "root:x:0:\nnonroot:x:65532:\n"},
		{path: "/etc/nsswitch.conf", mode: 0o644, text: "hosts: files dns\nprotocols: files\nservices: files\n"},
	}
	if img.NeedsNft {
		files = append(files, n.files...)
	}
	return files
}

func (img image) config(arch string, n nft) v1.ConfigFile {
	config := v1.Config{Entrypoint: []string{img.Path}, Cmd: img.Args, User: img.User, WorkingDir: "/"}
	if img.NeedsNft && len(n.libraryDirs) > 0 {
		// The image has no ld.so.cache to say where the libraries are.
		config.Env = []string{"LD_LIBRARY_PATH=" + strings.Join(n.libraryDirs, ":")}
	}
	return v1.ConfigFile{Architecture: arch, Created: v1.Time{Time: epoch}, Config: config}
}

// write stores the image at dst as an archive. It leaves the layer beside it, in the build's scratch folder.
func (img image) write(ctx context.Context, arch, binary string, n nft, dst string) error {
	layerPath := dst + ".layer"
	if err := createFile(layerPath, func(w io.Writer) error { return writeLayer(ctx, w, img.files(binary, n)) }); err != nil {
		return err
	}
	sum, size, err := payload.Checksum(layerPath)
	if err != nil {
		return err
	}
	assembled, err := oci.Assemble(img.config(arch, n), oci.FileLayer(layerPath, sum, size))
	if err != nil {
		return err
	}
	return createFile(dst, func(w io.Writer) error { return img.writeArchive(w, assembled, layerPath) })
}

// writeArchive writes a tar file that is both an OCI layout and a Docker archive. The library has no writer for
// that: its tarball package drops the OCI manifest, and its layout package writes a folder. The bytes must also
// stay the same, because a static pod restarts when the checksum of its archive changes.
func (img image) writeArchive(w io.Writer, assembled v1.Image, layerPath string) error {
	manifest, manifestErr := assembled.Manifest()
	rawManifest, rawErr := assembled.RawManifest()
	config, configErr := assembled.RawConfigFile()
	entry, entryErr := partial.Descriptor(assembled)
	if err := errors.Join(manifestErr, rawErr, configErr, entryErr); err != nil {
		return err
	}
	entry.ArtifactType = ""
	entry.Annotations = map[string]string{"io.containerd.image.name": img.Name, "org.opencontainers.image.ref.name": img.Name}
	blob := func(d v1.Descriptor) string { return "blobs/sha256/" + d.Digest.Hex }
	index, indexErr := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{*entry}})
	docker, dockerErr := json.Marshal(tarball.Manifest{{Config: blob(manifest.Config), RepoTags: []string{img.Name}, Layers: []string{blob(manifest.Layers[0])}}})
	if err := errors.Join(indexErr, dockerErr); err != nil {
		return err
	}
	tw := tar.NewWriter(w)
	for _, f := range []layerFile{
		{path: blob(manifest.Config), text: string(config)},
		{path: blob(*entry), text: string(rawManifest)},
		{path: "oci-layout", text: `{"imageLayoutVersion":"1.0.0"}`},
		{path: "index.json", text: string(index)},
		{path: "manifest.json", text: string(docker)},
		{path: blob(manifest.Layers[0]), source: layerPath},
	} {
		f.path, f.mode = "/"+f.path, 0o644
		if err := f.write(tw); err != nil {
			return err
		}
	}
	return tw.Close()
}
