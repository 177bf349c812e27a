// Package charms makes Coven's Juju charms and their bundles. All that they
// declare comes from the catalog.
package charms

import (
	"archive/zip"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"coven/shared/atomicfile"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/payload"
	"coven/shared/sbom"
	"coven/shared/storage"
)

//go:embed */README.md bundles/*.yaml juju/*.yaml
var files embed.FS

// Dispatch is the name of the program that Juju runs.
const Dispatch = "dispatch"

// Build is what charms are packed from.
type Build struct {
	// Programs is the folder of dispatch and the agents.
	Programs string
	Arch     string
	Version  string
	// Licences returns the licence texts of all that is in the programs at the paths, under a title.
	Licences func(title string, programs []string) ([]byte, error)
}

// FileName names a packed charm. One file serves every base.
func (b Build) FileName(c catalog.Charm) string { return c.Name + "_" + b.Arch + ".charm" }

// Pack writes a charm. The same inputs give the same bytes.
func (b Build) Pack(w io.Writer, c catalog.Charm) error {
	texts, err := b.declare(c)
	if err != nil {
		return err
	}
	archive := zip.NewWriter(w)
	add := func(name string, mode fs.FileMode, data []byte) error {
		header := &zip.FileHeader{Name: name, Method: zip.Deflate, Modified: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)}
		header.SetMode(mode)
		entry, err := archive.CreateHeader(header)
		if err == nil {
			_, err = entry.Write(data)
		}
		return err
	}
	for _, t := range texts {
		err = errors.Join(err, add(t.name, 0o644, t.data))
	}
	programs := []string{Dispatch, c.Role.Agent()}
	// A host without Ceph's libraries builds no driver, and then charms without storage.
	if c.Role.IsNode() && host.Exists(filepath.Join(b.Programs, storage.Program)) {
		programs = append(programs, storage.Program)
	}
	var paths []string
	for _, name := range programs {
		path := filepath.Join(b.Programs, name)
		data, missing := os.ReadFile(path)
		if missing != nil {
			return fmt.Errorf("cannot pack %s: %w; run \"make charms\"", c.Name, missing)
		}
		paths, err = append(paths, path), errors.Join(err, add(name, 0o755, data))
	}
	licences, lacking := b.Licences(b.FileName(c), paths)
	if lacking != nil {
		return fmt.Errorf("cannot pack %s: %w", c.Name, lacking)
	}
	return errors.Join(err, add(sbom.LicencesName, 0o644, licences), archive.Close())
}

// WriteFolder fills dir with all that "juju deploy ./core.yaml" needs.
func (b Build) WriteFolder(dir string, p *payload.Payload) error {
	if p.Arch != b.Arch {
		return fmt.Errorf("payload %s is for %s, and the programs for %s", p.Dir, p.Arch, b.Arch)
	}
	bundles, err := b.Bundles()
	if err != nil {
		return err
	}
	for name, data := range bundles {
		if err := host.Public(filepath.Join(dir, name), data).Write(); err != nil {
			return err
		}
	}
	var g errgroup.Group
	if path := filepath.Join(dir, payload.ArchiveName); !holds(path, p) {
		g.Go(func() error { return p.PackFile(path) })
	}
	for _, c := range catalog.Charms() {
		g.Go(func() error {
			return atomicfile.Write(filepath.Join(dir, b.FileName(c)), 0o644, func(w io.Writer) error { return b.Pack(w, c) })
		})
	}
	return g.Wait()
}

func holds(path string, p *payload.Payload) bool {
	held, err := payload.Open(path)
	return err == nil && held.ID == p.ID
}
