package build

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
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

// dockerImage is an entry of the manifest.json by which Docker-style tools read
// an archive.
type dockerImage struct {
	Config   string
	RepoTags []string
	Layers   []string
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

func (img image) config(arch string, layer v1.Hash, n nft) v1.ConfigFile {
	env := []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	if img.NeedsNft && len(n.libraryDirs) > 0 {
		// The image has no loader cache to say where the libraries are.
		env = append(env, "LD_LIBRARY_PATH="+strings.Join(n.libraryDirs, ":"))
	}
	return v1.ConfigFile{
		OS:           "linux",
		Architecture: arch,
		Created:      v1.Time{Time: epoch},
		RootFS:       v1.RootFS{Type: "layers", DiffIDs: []v1.Hash{layer}},
		Config:       v1.Config{Entrypoint: []string{img.Path}, Cmd: img.Args, User: img.User, Env: env, WorkingDir: "/"},
	}
}

// write stores the image at dst as an OCI layout in a tar file. The layer is not
// compressed, which spares the build and every import the work of gzip.
func (img image) write(ctx context.Context, arch, binary string, n nft, dst string) (err error) {
	files := img.files(binary, n)
	// The layer's name is its digest, so it is made twice rather than kept.
	hash, size := sha256.New(), new(counter)
	if err := writeLayer(ctx, io.MultiWriter(hash, size), files); err != nil {
		return err
	}
	layer := v1.Descriptor{MediaType: types.OCIUncompressedLayer, Size: int64(*size), Digest: sha256Hash(hash.Sum(nil))}

	file, err := os.Create(dst)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	buffered := bufio.NewWriterSize(file, 1<<20)
	tw := tar.NewWriter(buffered)
	if err := img.writeMetadata(tw, layer, img.config(arch, layer.Digest, n)); err != nil {
		return err
	}
	if err := tw.WriteHeader(fileHeader(blobPath(layer), 0o644, layer.Size)); err != nil {
		return err
	}
	if err := writeLayer(ctx, tw, files); err != nil {
		return err
	}
	return errors.Join(tw.Close(), buffered.Flush())
}

func (img image) writeMetadata(tw *tar.Writer, layer v1.Descriptor, settings v1.ConfigFile) error {
	config, err := writeBlob(tw, types.OCIConfigJSON, settings)
	if err != nil {
		return err
	}
	manifest, err := writeBlob(tw, types.OCIManifestSchema1, v1.Manifest{
		SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: config, Layers: []v1.Descriptor{layer},
	})
	if err != nil {
		return err
	}
	manifest.Annotations = map[string]string{
		"io.containerd.image.name":          img.Name,
		"org.opencontainers.image.ref.name": img.Name,
	}
	index, err := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{manifest}})
	if err != nil {
		return err
	}
	docker, err := json.Marshal([]dockerImage{{Config: blobPath(config), RepoTags: []string{img.Name}, Layers: []string{blobPath(layer)}}})
	if err != nil {
		return err
	}
	return errors.Join(
		writeEntry(tw, "oci-layout", []byte(`{"imageLayoutVersion":"1.0.0"}`)),
		writeEntry(tw, "index.json", index),
		writeEntry(tw, "manifest.json", docker),
	)
}

func writeBlob[T v1.ConfigFile | v1.Manifest](tw *tar.Writer, mediaType types.MediaType, value T) (v1.Descriptor, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return v1.Descriptor{}, err
	}
	sum := sha256.Sum256(data)
	blob := v1.Descriptor{MediaType: mediaType, Size: int64(len(data)), Digest: sha256Hash(sum[:])}
	return blob, writeEntry(tw, blobPath(blob), data)
}

func writeEntry(tw *tar.Writer, name string, data []byte) error {
	if err := tw.WriteHeader(fileHeader(name, 0o644, int64(len(data)))); err != nil {
		return err
	}
	_, err := tw.Write(data)
	return err
}

func blobPath(blob v1.Descriptor) string { return "blobs/sha256/" + blob.Digest.Hex }

func sha256Hash(sum []byte) v1.Hash {
	return v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(sum)}
}

// counter counts the bytes written to it.
type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}
