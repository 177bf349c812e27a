package build

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"coven/shared/debian"
)

// layer is a part of an image: a program, some files, and perhaps a distribution's packages under them.
type layer struct {
	Path  string
	Mode  int64
	Files []layerFile
	// Packages are unpacked with all that they depend on. Their scripts do not run.
	Packages []string
}

// write writes the layer to w. work is a scratch folder for its packages.
func (l layer) write(ctx context.Context, d debian.Distribution, binary, work string, w io.Writer) error {
	files := append([]layerFile{{path: l.Path, mode: l.Mode, source: binary}}, l.Files...)
	if l.Packages == nil {
		return writeLayer(ctx, w, files)
	}
	debs, err := d.Download(ctx, work, "", l.Packages)
	if err != nil {
		return err
	}
	r := rootFS{tw: tar.NewWriter(w), taken: map[string]bool{}, busybox: filepath.Join(work, "busybox")}
	for _, dir := range mergedFolders {
		files = append(files, layerFile{path: "/" + dir, link: "usr/" + dir})
	}
	// Coven's files are written last, once their folders exist. Reserving their names makes them replace the packages' files.
	for _, f := range files {
		r.taken[f.path[1:]] = true
	}
	for _, deb := range debs {
		if err := r.unpack(ctx, deb); err != nil {
			return fmt.Errorf("cannot unpack %s: %w", filepath.Base(deb), err)
		}
	}
	applets, err := r.applets(ctx)
	for _, f := range append(files, applets...) {
		err = errors.Join(err, f.write(r.tw))
	}
	return errors.Join(err, r.tw.Close())
}

// mergedFolders are symlinks into /usr. Some packages expect that, and others still install into the old folders.
var mergedFolders = []string{"bin", "lib", "lib64", "sbin"}

// rootFS joins packages into one tar stream.
type rootFS struct {
	tw    *tar.Writer
	taken map[string]bool
	// busybox is where BusyBox is copied while unpacking, so that it can be run to list its applets.
	busybox string
}

func merged(name string) string {
	name = path.Clean(name)
	if top, _, inside := strings.Cut(name, "/"); inside && slices.Contains(mergedFolders, top) {
		return "usr/" + name
	}
	return name
}

func unwanted(name string) bool {
	shared, inside := strings.CutPrefix(name, "usr/share/")
	top, _, _ := strings.Cut(shared, "/")
	return name == "." || inside && slices.Contains([]string{"doc", "info", "locale", "man"}, top) && path.Base(name) != "copyright"
}

func (r rootFS) unpack(ctx context.Context, deb string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cmd := exec.CommandContext(ctx, "dpkg-deb", "--fsys-tarfile", deb)
	stream, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	if err = r.copy(tar.NewReader(stream)); err == nil {
		_, err = io.Copy(io.Discard, stream)
	}
	if err != nil {
		cancel()
	}
	return errors.Join(err, cmd.Wait())
}

func (r rootFS) copy(entries *tar.Reader) error {
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if header.Name = merged(header.Name); r.taken[header.Name] || unwanted(header.Name) {
			continue
		}
		if r.taken[header.Name] = true; header.Typeflag == tar.TypeLink {
			header.Linkname = merged(header.Linkname)
		}
		header.Format = tar.FormatUnknown
		if err := r.tw.WriteHeader(header); err != nil {
			return err
		}
		content, err := io.ReadAll(entries)
		if err == nil && header.Name == "usr/bin/busybox" {
			err = os.WriteFile(r.busybox, content, 0o700)
		}
		if err == nil {
			_, err = r.tw.Write(content)
		}
		if err != nil {
			return err
		}
	}
}

// applets links each command that no package supplies to BusyBox.
func (r rootFS) applets(ctx context.Context) (links []layerFile, err error) {
	list, err := ask(ctx, []string{}, r.busybox, "--list")
	for name := range strings.FieldsSeq(list) {
		if !r.taken["usr/bin/"+name] && !r.taken["usr/sbin/"+name] {
			links = append(links, layerFile{path: "/usr/bin/" + name, link: "busybox"})
		}
	}
	return links, err
}
