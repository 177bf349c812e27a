package main

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// provision calls the toolbox as the local-path provisioner does.
func provision(t *testing.T, action, dir string) error {
	return run(t.Context(), []string{"-p", dir, "-s", "1024", "-m", "Filesystem", "-a", action}, nil, io.Discard)
}

func modeOf(t *testing.T, path string) fs.FileMode {
	t.Helper()
	info, err := os.Stat(path)
	if err != nil {
		t.Fatal(err)
	}
	return info.Mode().Perm()
}

// openFolder makes a folder that all users can read, with folders in it.
func openFolder(t *testing.T, entries ...string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.Chmod(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	for _, name := range entries {
		if err := os.Mkdir(filepath.Join(dir, name), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestAVolumeIsOpenToItsPodAndClosedToTheHost(t *testing.T) {
	parent, outside := openFolder(t, "lost+found", "pvc-0_default_old"), openFolder(t, "kept")
	dir := filepath.Join(parent, "pvc-1_default_db")
	for range 2 {
		if err := provision(t, "create", dir); err != nil {
			t.Fatal(err)
		}
	}
	if own, above := modeOf(t, dir), modeOf(t, parent); own != 0o777 || above != 0o700 {
		t.Errorf("the volume has mode %o, and its parent %o", own, above)
	}
	if err := os.Symlink(outside, filepath.Join(dir, "link")); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		if err := provision(t, "delete", dir); err != nil {
			t.Fatal(err)
		}
	}
	if left, err := os.ReadDir(parent); err != nil || len(left) != 2 {
		t.Errorf("the parent holds %v: %v", left, err)
	}
	if _, err := os.Stat(filepath.Join(outside, "kept")); err != nil {
		t.Errorf("the deletion followed a link: %v", err)
	}
}

func TestAFolderWithOtherUsesIsNotClosed(t *testing.T) {
	parent := openFolder(t, "www")
	if err := provision(t, "create", filepath.Join(parent, "pvc-1")); err == nil || !strings.Contains(err.Error(), "also holds www") {
		t.Errorf("got %v", err)
	}
	if mode := modeOf(t, parent); mode != 0o755 {
		t.Errorf("the folder now has mode %o", mode)
	}
}

func TestOnlyAVolumesFolderIsDeleted(t *testing.T) {
	parent := openFolder(t, "pvc-1")
	for _, dir := range []string{"", "pvc-1", parent + "/pvc-1/.."} {
		if err := provision(t, "delete", dir); err == nil || !strings.Contains(err.Error(), "is not the folder of a volume") {
			t.Errorf("%q: got %v", dir, err)
		}
	}
}
