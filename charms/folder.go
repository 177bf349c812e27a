package charms

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/errgroup"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/payload"
)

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
		g.Go(func() error { return write(path, p.Pack) })
	}
	for _, c := range catalog.Charms() {
		g.Go(func() error {
			return write(filepath.Join(dir, b.FileName(c)), func(w io.Writer) error { return b.Pack(w, c) })
		})
	}
	return g.Wait()
}

func holds(path string, p *payload.Payload) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	archive, err := payload.ReadArchive(file)
	if err != nil {
		return false
	}
	defer archive.Close()
	return archive.ID == p.ID
}

// write leaves the whole file or none.
func write(path string, content func(io.Writer) error) error {
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o644))
	if err != nil {
		return err
	}
	// After a failure the first error is the one that matters.
	defer func() { _ = pending.Cleanup() }()
	if err := content(pending); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return pending.CloseAtomicallyReplace()
}
