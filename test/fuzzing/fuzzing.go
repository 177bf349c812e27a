// Package fuzzing holds what the fuzz tests have in common.
package fuzzing

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// JSON encodes v.
func JSON[T any](t testing.TB, v T) []byte {
	t.Helper()
	data, err := json.Marshal(v)
	Check(t, err)
	return data
}

// Bounded fails if decode allocates out of proportion to an input of that size.
// It counts garbage too, so the bound is wide.
func Bounded(t testing.TB, size int, decode func()) {
	t.Helper()
	const base, perByte = 32 << 20, 2000
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	decode()
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; used > base+perByte*uint64(size) {
		t.Fatalf("an input of %d bytes allocates %d MiB", size, used>>20)
	}
}

// Entry is a plain file of an archive.
type Entry struct {
	Name string
	Data []byte
}

// Tar makes an archive. Its checksums keep a fuzzer from the headers, so a test
// takes the names as inputs of their own. It leaves out a name that tar cannot hold.
func Tar(t testing.TB, entries ...Entry) []byte {
	t.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, e := range entries {
		if w.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: e.Name, Size: int64(len(e.Data))}) == nil {
			_, err := w.Write(e.Data)
			Check(t, err)
		}
	}
	Check(t, w.Close())
	return out.Bytes()
}

// Gzip wraps data, and does not compress it.
func Gzip(t testing.TB, data []byte) []byte {
	t.Helper()
	var out bytes.Buffer
	w, err := gzip.NewWriterLevel(&out, gzip.NoCompression)
	Check(t, err)
	_, err = w.Write(data)
	Check(t, err)
	Check(t, w.Close())
	return out.Bytes()
}

// Put writes data to a file in a new folder.
func Put(t testing.TB, name string, data []byte) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), name)
	Check(t, os.WriteFile(path, data, 0o600))
	return path
}

// Files reads all under dir, by relative path. Anything but folders and plain files fails the test.
func Files(t testing.TB, dir string) map[string]string {
	t.Helper()
	root, err := os.OpenRoot(dir)
	Check(t, err)
	defer root.Close()
	files := map[string]string{}
	Check(t, fs.WalkDir(root.FS(), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		if !d.Type().IsRegular() {
			t.Fatalf("%q is no plain file", name)
		}
		data, err := root.ReadFile(name)
		files[name] = string(data)
		return err
	}))
	return files
}
