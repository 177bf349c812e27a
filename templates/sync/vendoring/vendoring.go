// Package vendoring makes a payload's upstream templates readable in a checkout,
// and compares them with the committed lock of their digests.
package vendoring

import (
	"fmt"
	"os"
	"path"
	"path/filepath"

	"coven/shared/payload"
)

// Sync copies the templates of p into dir, and removes other YAML files there.
func Sync(p *payload.Payload, dir string) error {
	if err := sync(p, dir); err != nil {
		return fmt.Errorf("cannot sync the templates to %s: %w", dir, err)
	}
	return nil
}

func sync(p *payload.Payload, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	current := make(map[string]bool)
	for _, f := range templateFiles(p) {
		if err := p.Verify(f); err != nil {
			return err
		}
		data, err := os.ReadFile(p.Path(f.Path))
		if err != nil {
			return err
		}
		name := path.Base(f.Path)
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o644); err != nil {
			return err
		}
		current[name] = true
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".yaml" && !current[entry.Name()] {
			if err := os.Remove(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}

func templateFiles(p *payload.Payload) []payload.File {
	var files []payload.File
	for _, f := range p.Files {
		if path.Dir(f.Path) == "templates" {
			files = append(files, f)
		}
	}
	return files
}
