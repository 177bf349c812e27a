package charms

import (
	"fmt"
	"io"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"coven/shared/atomicfile"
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
