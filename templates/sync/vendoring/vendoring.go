// Package vendoring makes a payload's upstream templates readable in a checkout,
// and compares them with the committed lock of their digests.
package vendoring

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"coven/shared/payload"
	"coven/templates"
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

const lockHeader = `# Kubernetes version, template, and its SHA-256.
# Written by: go run ./templates/sync -update-lock
`

// entry is one line of the lock.
type entry struct{ version, name, sha256 string }

// Check fails if the templates of p differ from the lock that this program was
// compiled with.
func Check(p *payload.Payload) error {
	return check(p, templates.Lock)
}

func check(p *payload.Payload, lock string) error {
	locked, err := parseLock(lock)
	if err != nil {
		return err
	}
	locked = slices.DeleteFunc(locked, func(e entry) bool { return e.version != p.Kubernetes })
	var differences []string
	for _, have := range entriesOf(p) {
		i := slices.IndexFunc(locked, func(e entry) bool { return e.name == have.name })
		if i < 0 {
			differences = append(differences, have.name+" is not in templates/upstream.lock")
			continue
		}
		if locked[i] != have {
			differences = append(differences, have.name+" differs from templates/upstream.lock")
		}
		locked = slices.Delete(locked, i, i+1)
	}
	for _, e := range locked {
		differences = append(differences, e.name+" is in templates/upstream.lock but not in the payload")
	}
	if len(differences) > 0 {
		return fmt.Errorf("cannot accept the templates of Kubernetes %s: %s; "+
			"read templates/upstream/, check that the patches still fit, then run: go run ./templates/sync -kubernetes %[1]s -update-lock",
			p.Kubernetes, strings.Join(differences, ", "))
	}
	return nil
}

// UpdateLock records the templates of p in the lock file at path. The entries of
// other Kubernetes versions stay.
func UpdateLock(p *payload.Payload, path string) error {
	old, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot read the lock: %w", err)
	}
	entries, err := parseLock(string(old))
	if err != nil {
		return err
	}
	entries = slices.DeleteFunc(entries, func(e entry) bool { return e.version == p.Kubernetes })
	entries = append(entries, entriesOf(p)...)
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(strings.Compare(a.version, b.version), strings.Compare(a.name, b.name))
	})
	text := []byte(lockHeader)
	for _, e := range entries {
		text = fmt.Appendln(text, e.version, e.name, e.sha256)
	}
	if err := os.WriteFile(path, text, 0o644); err != nil {
		return fmt.Errorf("cannot write the lock: %w", err)
	}
	return nil
}

func entriesOf(p *payload.Payload) []entry {
	var entries []entry
	for _, f := range templateFiles(p) {
		entries = append(entries, entry{p.Kubernetes, path.Base(f.Path), f.SHA256})
	}
	return entries
}

func parseLock(text string) ([]entry, error) {
	var entries []entry
	for i, line := range strings.Split(text, "\n") {
		switch fields := strings.Fields(line); {
		case len(fields) == 0 || strings.HasPrefix(fields[0], "#"):
		case len(fields) == 3:
			entries = append(entries, entry{fields[0], fields[1], fields[2]})
		default:
			return nil, fmt.Errorf("cannot read templates/upstream.lock: line %d is not VERSION NAME SHA256; restore it from git", i+1)
		}
	}
	return entries, nil
}
