package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"coven/shared/format"
)

// stored is a file's envelope. Each T is a declared format: see docs/formats.md.
type stored[T any] struct {
	APIVersion string `json:"apiVersion"`
	Data       T      `json:"data"`
}

// Stored renders v as versioned JSON that only its owner may read. It refuses a
// path that holds a newer Coven's file; a damaged one may be replaced.
func Stored[T any](path string, v T) (File, error) {
	data, err := json.MarshalIndent(stored[T]{format.Version, v}, "", "  ")
	if err != nil {
		return File{}, fmt.Errorf("cannot encode %s: %w", path, err)
	}
	f := Secret(path, append(data, '\n'))
	if !f.Matches() {
		if _, err := Load[T](path); errors.Is(err, format.ErrNewer) {
			return File{}, err
		}
	}
	return f, nil
}

// Save writes Stored(path, v), unless the file already says that.
func Save[T any](path string, v T) error {
	f, err := Stored(path, v)
	if err != nil || f.Matches() {
		return err
	}
	return f.Write()
}

func read[T any](path string) (v T, unknown []string, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return v, nil, err
	}
	s, unknown, err := format.Decode[stored[T]](data)
	// Data may be null, but not missing.
	if raw := (stored[json.RawMessage]{}); err == nil && unknown == nil && json.Unmarshal(data, &raw) == nil && raw.Data == nil {
		err = errors.New("it is damaged: it has no data")
	}
	if err != nil {
		return v, nil, fmt.Errorf("cannot read %s: %w", path, err)
	}
	return s.Data, unknown, nil
}

// Load reads what Save wrote. For a missing file the error is fs.ErrNotExist, and
// for one of another version or with unknown fields it is format.ErrNewer.
func Load[T any](path string) (none T, err error) {
	v, unknown, err := read[T](path)
	if err := format.Refuse(unknown); err != nil {
		return none, fmt.Errorf("cannot read %s: %w", path, err)
	}
	return v, err
}

// LoadOptional is Load, with the zero value for a missing file.
func LoadOptional[T any](path string) (T, error) {
	v, err := Load[T](path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return v, err
}

// LoadCache is Load for data that can be fetched or computed again. A missing or damaged file gives the zero
// value. Only a file from a newer Coven is an error.
func LoadCache[T any](path string) (T, error) {
	v, err := Load[T](path)
	if !errors.Is(err, format.ErrNewer) {
		err = nil
	}
	return v, err
}

// Peek is Load that ignores unknown fields. It is for a process that only reads the file, and keeps running after
// a newer program has rewritten it.
func Peek[T any](path string) (T, error) {
	v, _, err := read[T](path)
	return v, err
}

// CheckVersions refuses if a file that matches one of the patterns under dir has
// another version. It lets a program stop before it has touched anything.
func CheckVersions(dir string, patterns ...string) error {
	for _, pattern := range patterns {
		names, err := fs.Glob(os.DirFS(dir), pattern)
		if err != nil {
			return err
		}
		for _, name := range names {
			path := filepath.Join(dir, name)
			if err := format.Check(Content(path)); errors.Is(err, format.ErrNewer) {
				return fmt.Errorf("cannot read %s: %w", path, err)
			}
		}
	}
	return nil
}
