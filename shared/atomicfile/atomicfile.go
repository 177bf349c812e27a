// Package atomicfile writes a stream to a file that appears whole or not at all.
package atomicfile

import (
	"io"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Write makes the file's folder, and gives the file its name and exactly that
// mode once fill has succeeded.
func Write(path string, mode os.FileMode, fill func(io.Writer) error) error {
	return write(path, renameio.WithStaticPermissions(mode), fill)
}

// Copy is Write for a user's own file, whose mode follows the umask.
func Copy(path string, content io.Reader) error {
	return write(path, renameio.WithPermissions(0o644), From(content))
}

// From fills a file with all of content.
func From(content io.Reader) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	}
}

func write(path string, mode renameio.Option, fill func(io.Writer) error) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), mode)
	if err != nil {
		return err
	}
	// After a failure the first error is the one that matters.
	defer func() { _ = pending.Cleanup() }()
	if err := fill(pending); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}
