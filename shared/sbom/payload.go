package sbom

import (
	"archive/tar"
	"bytes"
	"context"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"coven/shared/debian"
	"coven/shared/host"
	"coven/shared/payload"
	"coven/shared/payload/build"
)

// Payload is a release's payload.
type Payload struct {
	*payload.Payload
	// File is the path of the one file that it is shipped as.
	File string
	// Provenance is what build.Trace returns for it.
	Provenance   map[string]build.Provenance
	Distribution debian.Distribution
}

// AddPayload adds the payload's files, and those inside its images and layers.
func (b *Bill) AddPayload(ctx context.Context, p Payload) error {
	sum, _, err := payload.Checksum(p.File)
	if err != nil {
		return err
	}
	packed := file{path: path.Base(p.File), sha256: sum, inside: []file{{path: payload.ManifestName, sha256: p.ID}}}
	for _, listed := range p.Files {
		r := payloadReader{bill: b, distribution: p.Distribution, from: p.Provenance[listed.Path], file: file{path: listed.Path, sha256: listed.SHA256, image: listed.Image}}
		if err := r.read(ctx, p.Path(listed.Path)); err != nil {
			return fmt.Errorf("cannot read %s in the payload: %w", listed.Path, err)
		}
		packed.inside = append(packed.inside, r.file)
	}
	b.files = append(b.files, packed)
	return nil
}

// payloadReader fills in one file of the payload.
type payloadReader struct {
	bill         *Bill
	distribution debian.Distribution
	from         build.Provenance
	file         file
}

func (r *payloadReader) read(ctx context.Context, location string) error {
	switch {
	case r.from.Module != nil:
		r.file.madeOf = []string{r.bill.addModule(ctx, *r.from.Module, nil)}
	case r.file.image != "":
		return r.readImage(ctx, location)
	case path.Ext(location) == ".tar":
		return r.readLayer(ctx, func() (io.ReadCloser, error) { return os.Open(location) })
	default:
		info, err := buildinfo.ReadFile(location)
		if err != nil || usesC(info) && len(r.from.Packages) == 0 {
			r.bill.unaccounted(r.file.path, "the payload")
			return nil //nolint:nilerr // The bill reports it with the other such files.
		}
		r.file.madeOf = r.bill.addProgram(ctx, info)
		for _, p := range r.from.Packages {
			r.file.madeOf = append(r.file.madeOf, r.bill.addPackage(r.distribution, p))
		}
	}
	return nil
}

func (r *payloadReader) readImage(ctx context.Context, location string) error {
	image, err := tarball.ImageFromPath(location, nil)
	if err != nil {
		return err
	}
	layers, err := image.Layers()
	for _, layer := range layers {
		err = errors.Join(err, r.readLayer(ctx, layer.Uncompressed))
	}
	return err
}

// readLayer skips folders and links, which have no content.
func (r *payloadReader) readLayer(ctx context.Context, open func() (io.ReadCloser, error)) error {
	layer, err := open()
	if err != nil {
		return err
	}
	defer layer.Close()
	for entries := tar.NewReader(layer); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		content := make([]byte, header.Size)
		if _, err := io.ReadFull(entries, content); err != nil {
			return err
		}
		r.file.inside = append(r.file.inside, file{path: header.Name, sha256: host.Digest(content), madeOf: r.account(ctx, "/"+header.Name, content)})
	}
}

// account returns the package URLs of what a file in a layer is made of.
func (r *payloadReader) account(ctx context.Context, name string, content []byte) []string {
	// Coven's files replace those of the packages.
	if slices.Contains(r.from.Written, name) {
		return nil
	}
	for _, p := range r.from.Packages {
		if slices.Contains(p.Files, name) {
			return []string{r.bill.addPackage(r.distribution, p)}
		}
	}
	if info, err := buildinfo.Read(bytes.NewReader(content)); err == nil && !usesC(info) {
		return r.bill.addProgram(ctx, info)
	}
	r.bill.unaccounted(name, r.file.path)
	return nil
}
