package local

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestRepackedPackageIsTheSame(t *testing.T) {
	if _, err := findProgram("dpkg-deb"); err != nil {
		t.Fatal(err)
	}
	check := func(text string, err error) string {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	read := func(path string) (string, error) {
		data, err := os.ReadFile(path)
		return string(data), err
	}
	const control = "Package: demo\nVersion: 1:2\nArchitecture: all\nMaintainer: nobody\nDescription: one line\n and another\n"
	tree, repository, deb := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "demo_1%3a2_all.deb")
	check("", errors.Join(makeDir(filepath.Join(tree, "DEBIAN")), writeFile(filepath.Join(tree, "DEBIAN/control"), control),
		writeFile(filepath.Join(tree, "file"), "content")))
	check(output(command(t.Context(), "dpkg-deb", "--root-owner-group", "--build", tree, deb)))
	check("", writeRepository(t.Context(), repository, []string{deb}))

	repacked := filepath.Join(repository, "demo_1_3a2_all.deb")
	for _, part := range []string{"--ctrl-tarfile", "--fsys-tarfile"} {
		if check(output(command(t.Context(), "dpkg-deb", part, deb))) != check(output(command(t.Context(), "dpkg-deb", part, repacked))) {
			t.Errorf("%s differs", part)
		}
	}
	data := check(read(repacked))
	want := fmt.Sprintf("%sFilename: ./demo_1_3a2_all.deb\nSize: %d\nSHA256: %x\n", control, len(data), sha256.Sum256([]byte(data)))
	if got := check(read(filepath.Join(repository, repositoryIndex))); got != want || !strings.Contains(data, "content") {
		t.Errorf("the package is compressed, or the index is\n%s\nand not\n%s", got, want)
	}
}

func TestOnlyNamesOfPackagesReachApt(t *testing.T) {
	for _, names := range [][]string{nil, {"ceph-mon", "--purge"}, {"systemd-"}} {
		cache := t.TempDir()
		_, err := BuildPackages(t.Context(), cache, names, nil)
		if made, _ := os.ReadDir(cache); err == nil || len(made) > 0 {
			t.Errorf("%q: %v, and the cache holds %v", names, err, made)
		}
	}
}
