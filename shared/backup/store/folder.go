package store

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"coven/shared/agent/api"
	"coven/shared/backup"
)

// abandonedAfter is how long a partial file may lie unwritten.
const abandonedAfter = time.Hour

// folder is a folder on this machine. Nothing here makes it, since that would hide a missing mount.
type folder string

func (f folder) path(name string) string { return filepath.Join(string(f), name) }

func (f folder) list(context.Context) (files []api.StoredFile, err error) {
	entries, err := os.ReadDir(string(f))
	for _, entry := range entries {
		// A file may be deleted between the two calls.
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			files = append(files, api.StoredFile{Name: entry.Name(), Bytes: info.Size()})
		}
	}
	return files, err
}

func (f folder) put(ctx context.Context, name string, content *io.SectionReader) error {
	f.removeAbandoned(name)
	// The name is new, and some network file systems have no other rename than the one that replaces.
	return backup.Place(f.path(name), true, func(file *os.File) error {
		_, err := io.Copy(file, content)
		return cmp.Or(err, ctx.Err())
	})
}

// removeAbandoned deletes what killed agents left half written, in the series of a name.
func (f folder) removeAbandoned(name string) {
	next, _ := parseName(name)
	// The write that follows reports a folder that cannot be used.
	entries, _ := os.ReadDir(string(f))
	for _, entry := range entries {
		meant, _, partial := strings.Cut(strings.TrimPrefix(entry.Name(), "."), backup.PartialMark)
		if e, ok := parseName(meant); !partial || !ok || e.Series != next.Series {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.Remove(f.path(entry.Name()))
		}
	}
}

func (f folder) get(_ context.Context, name string) (io.ReadCloser, error) {
	file, err := os.Open(f.path(name))
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	return file, nil
}

func (f folder) remove(_ context.Context, name string) error {
	if err := os.Remove(f.path(name)); !errors.Is(err, fs.ErrNotExist) {
		return errors.Unwrap(err)
	}
	return nil
}
