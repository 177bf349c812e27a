package debian

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"testing/fstest"
)

func TestDownloadedReadsRealPackages(t *testing.T) {
	work := t.TempDir()
	archives := filepath.Join(work, "var/cache/apt/archives")
	const common = "Architecture: all\nMaintainer: m\nDescription: d\n"
	for name, files := range map[string]fstest.MapFS{
		"a": {
			"DEBIAN/control":  {Data: []byte("Package: a\nVersion: 1:2+b1\nSource: x (1:2)\nBuilt-Using: y (= 3), z (= 4-1)\n" + common)},
			"usr/share/doc/a": {Data: []byte("b"), Mode: os.ModeSymlink},
		},
		"b": {"DEBIAN/control": {Data: []byte("Package: b\nVersion: 5\n" + common)}, "usr/share/doc/b/copyright": {Data: []byte("free")}},
	} {
		dir := t.TempDir()
		if err := errors.Join(os.CopyFS(dir, files), os.Chmod(filepath.Join(dir, "DEBIAN"), 0o755), os.MkdirAll(archives, 0o755)); err != nil {
			t.Fatal(err)
		}
		if out, err := exec.Command("dpkg-deb", "--build", dir, filepath.Join(archives, name+".deb")).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	want := []Package{
		{Name: "a", Version: "1:2+b1", Arch: "all", Sources: []Source{{"x", "1:2"}, {"y", "3"}, {"z", "4-1"}}, Copyright: "free", Files: []string{"/usr/share/doc/a"}},
		{Name: "b", Version: "5", Arch: "all", Sources: []Source{{"b", "5"}}, Copyright: "free", Files: []string{"/usr/share/doc/b/copyright"}},
	}
	if got, err := Downloaded(t.Context(), work); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestInstalledHasDpkgItself(t *testing.T) {
	packages, err := Installed(t.Context())
	if !slices.ContainsFunc(packages, func(p Package) bool {
		return p.Name == "dpkg" && p.Sources[0].Name == "dpkg" && slices.Contains(p.Files, "/usr/bin/dpkg-query")
	}) {
		t.Errorf("dpkg is not among the %d packages (%v)", len(packages), err)
	}
}
