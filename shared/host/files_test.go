package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func stat(t *testing.T, path string) fs.FileInfo {
	t.Helper()
	info, err := os.Lstat(path)
	check(t, err)
	return info
}

func TestWriteSetsTheModeWhateverTheUmask(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	path := filepath.Join(t.TempDir(), "a", "b", "file")
	for mode, f := range map[fs.FileMode]File{0o644: Public(path, []byte("one")), 0o600: Secret(path, []byte("two"))} {
		check(t, f.Write())
		data, err := os.ReadFile(path)
		if got := stat(t, path).Mode(); err != nil || got != mode || string(data) != string(f.Data) || !f.Matches() {
			t.Errorf("got %q, %v, %v", data, got, err)
		}
	}
}

func TestWriteRepairsDrift(t *testing.T) {
	for name, damage := range map[string]func(path string) error{
		"removed": os.Remove,
		"edited":  func(path string) error { return os.WriteFile(path, []byte("two"), 0) },
		"emptied": func(path string) error { return os.Truncate(path, 0) },
		"opened":  func(path string) error { return os.Chmod(path, 0o644) },
		"linked":  func(path string) error { return errors.Join(os.Rename(path, path+"2"), os.Symlink(path+"2", path)) },
	} {
		f := Secret(filepath.Join(t.TempDir(), "file"), []byte("one"))
		check(t, f.Write())
		check(t, damage(f.Path))
		if f.Matches() {
			t.Errorf("%s: it still matches", name)
		}
		if check(t, f.Write()); !f.Matches() {
			t.Errorf("%s: it was not repaired", name)
		}
	}
}

func TestWriteLeavesReadersTheOldContent(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	old := Public(path+".old", []byte("one"))
	check(t, old.Write())
	check(t, os.Link(old.Path, path))
	check(t, Public(path, []byte("two")).Write())
	if !old.Matches() {
		t.Error("the file was written in place")
	}
}

func TestAFailedWriteLeavesNothingBehind(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "folder")
	check(t, os.Mkdir(path, 0o755))
	if err := Secret(path, nil).Write(); err == nil || !strings.HasPrefix(err.Error(), "cannot write "+path) {
		t.Errorf("got %v", err)
	}
	if entries, err := os.ReadDir(dir); err != nil || len(entries) != 1 {
		t.Errorf("got %v, %v", entries, err)
	}
}

func TestExists(t *testing.T) {
	dir := t.TempDir()
	check(t, Public(filepath.Join(dir, "file"), nil).Write())
	check(t, os.Symlink("absent", filepath.Join(dir, "dangling")))
	for name, want := range map[string]bool{".": true, "file": true, "dangling": true, "absent": false, "file/below": false} {
		if got := Exists(filepath.Join(dir, name)); got != want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestSaveAndLoad(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.json")
	if _, err := Load[int](path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	if got, err := LoadOptional[int](path); got != 0 || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
	check(t, Save(path, 7))
	first := stat(t, path)
	if check(t, Save(path, 7)); !os.SameFile(first, stat(t, path)) || first.Mode() != 0o600 {
		t.Errorf("the file was written again, or has mode %v", first.Mode())
	}
	check(t, Save(path, 8))
	if got, err := Load[int](path); got != 8 || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestLoadRefusesWhatItCannotRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.json")
	for text, fault := range map[string]string{
		``:                                     "damaged",
		`{"apiVersion":"coven/v1","da`:         "damaged",
		`{"apiVersion":"coven/v1"}`:            "damaged",
		`{"apiVersion":"coven/v1","data":"x"}`: "damaged",
		`{"apiVersion":"coven/v2","data":"x"}`: "use a newer Coven",
	} {
		check(t, Secret(path, []byte(text)).Write())
		if _, err := LoadOptional[int](path); err == nil || !strings.Contains(err.Error(), fault) || !strings.Contains(err.Error(), path) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestOnlyAConfigMatchesOnceItIsPrivate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config")
	for mode, want := range map[os.FileMode][2]bool{0o644: {true, true}, 0o600: {true, false}, 0o666: {false, false}, 0o400: {false, false}} {
		if err := (File{Path: path, Mode: mode}).Write(); err != nil {
			t.Fatal(err)
		}
		if got := [2]bool{Config(path, nil).Matches(), Public(path, nil).Matches()}; got != want {
			t.Errorf("mode %s: a config and a public file match: %v", mode, got)
		}
	}
}
