package sbom

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"coven/shared/debian"
	"coven/shared/payload"
	"coven/shared/payload/build"
)

const sum = "h1:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tree(files map[string]string) fstest.MapFS {
	folder := fstest.MapFS{}
	for name, content := range files {
		folder[name] = &fstest.MapFile{Data: []byte(content)}
	}
	return folder
}

// billWith returns a bill whose module cache has the files, which are named "PATH@VERSION/FILE".
func billWith(t *testing.T, files map[string]string) *Bill {
	t.Helper()
	all := map[string]string{"go/LICENSE": "Go's licence"}
	for name, content := range files {
		module, rest, _ := strings.Cut(name, "@")
		version, _, _ := strings.Cut(rest, "/")
		all[name], all["cache/download/"+module+"/@v/"+version+".ziphash"] = content, sum
	}
	dir := t.TempDir()
	must(t, os.CopyFS(dir, tree(all)))
	return &Bill{components: map[string]*component{}, goTool: goTool{GOROOT: filepath.Join(dir, "go"), GOVERSION: "go1.26.0", GOMODCACHE: dir}}
}

func program(deps ...*debug.Module) *debug.BuildInfo {
	return &debug.BuildInfo{GoVersion: "go1.26.0", Main: debug.Module{Path: "coven"}, Deps: deps}
}

func published(path string) *debug.Module {
	return &debug.Module{Path: path, Version: "v1.0.0", Sum: sum}
}

// wantProblems checks that neither document is written, and that each line of the error has its part.
func wantProblems(t *testing.T, b *Bill, parts ...string) {
	t.Helper()
	_, licencesErr := b.Licences("test")
	_, billErr := b.CycloneDX("v1")
	if licencesErr == nil || billErr == nil {
		t.Fatalf("the errors are %v and %v, want %q", licencesErr, billErr, parts)
	}
	if !slices.EqualFunc(strings.Split(billErr.Error(), "\n"), parts, strings.Contains) {
		t.Errorf("the error is:\n%v\nwant %q", billErr, parts)
	}
}

func TestLicencesOfAProgram(t *testing.T) {
	b := billWith(t, map[string]string{
		"a.test/top@v1.0.0/COPYING":                   "shared",
		"a.test/top@v1.0.0/NOTICE.md":                 "notice",
		"a.test/top@v1.0.0/third_party/x/MIT-LICENSE": "copied",
		"a.test/top@v1.0.0/license.go":                "package top",
		"a.test/top@v1.0.0/check-license":             "#!/bin/sh",
		"a.test/top/sub@v1.0.0/sub.go":                "package sub",
		"b.test/fork@v1.0.0/LICENSE":                  "shared",
	})
	b.addProgram(t.Context(), program(published("a.test/top/sub"), published("a.test/top"), &debug.Module{Path: "b.test/original", Version: "v0.0.0", Replace: published("b.test/fork")}))
	written, err := b.Licences("test")
	must(t, err)
	got := string(written)
	for _, want := range []string{
		"a.test/top/sub@v1.0.0\n    Text 1: COPYING of a.test/top\n    Text 2: NOTICE.md of a.test/top\n\n",
		"a.test/top@v1.0.0\n    Text 1: COPYING\n    Text 2: NOTICE.md\n    Text 3: third_party/x/MIT-LICENSE\n\n",
		"Source: go mod download b.test/fork@v1.0.0\n    Text 1: LICENSE\n\nstdlib go1.26.0\n",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("this lacks %q:\n%s", want, got)
		}
	}
	if strings.Count(got, "\nshared\n") != 1 || strings.Contains(got, "b.test/original") {
		t.Errorf("this repeats a text, or names a module that was replaced:\n%s", got)
	}
}

func TestAModuleWithoutALicenceIsNamed(t *testing.T) {
	b := billWith(t, map[string]string{
		"a.test/notice@v1.0.0/NOTICE": "x", "a.test/nested@v1.0.0/x/LICENSE": "x", "a.test/empty@v1.0.0/LICENSE": "\n",
		"a.test/no@v1.0.0/LICENSE": "x", "a.test/other@v1.0.0/LICENSE": "x",
	})
	info := program(published("a.test/no"), published("a.test/notice"), published("a.test/nested"), published("a.test/empty"),
		&debug.Module{Path: "a.test/other", Version: "v1.0.0", Sum: "h1:BBBB"},
		&debug.Module{Path: "a.test/local", Replace: &debug.Module{Path: "../local", Version: "(devel)"}})
	info.GoVersion = "go1.25.0"
	b.addProgram(t.Context(), info)
	wantProblems(t, b, "stdlib go1.25.0 has no licence text: the go command is go1.26.0", "a.test/notice v1.0.0 has no licence text", "a.test/nested v1.0.0 has no",
		"a.test/empty v1.0.0 has no", "with the checksum h1:BBBB", "../local (devel) has no licence text: it was built from a folder")
}

func TestAStrayFileInAReleaseIsNamed(t *testing.T) {
	var charm bytes.Buffer
	packed := zip.NewWriter(&charm)
	must(t, packed.AddFS(tree(map[string]string{"metadata.yaml": "", "icon.svg": ""})))
	must(t, packed.Close())
	b := billWith(t, nil)
	must(t, b.AddRelease(t.Context(), tree(map[string]string{"lib/coven/jq": "\x7fELF", "share/doc/coven/README.md": "", "share/coven/charms/a.charm": charm.String()})))
	wantProblems(t, b, "no component accounts for lib/coven/jq in the release", "icon.svg in share/coven/charms/a.charm")
}

func TestAStrayFileInAPayloadIsNamed(t *testing.T) {
	var layer bytes.Buffer
	packed := tar.NewWriter(&layer)
	must(t, packed.AddFS(tree(map[string]string{"etc/passwd": "", "usr/bin/bare": "", "usr/bin/fine": "", "usr/bin/stray": "", "usr/bin/vague": ""})))
	must(t, packed.Close())
	dir := t.TempDir()
	must(t, os.CopyFS(dir, tree(map[string]string{"layers/a.tar": layer.String(), "templates/a.yaml": "", "packed": ""})))
	of := func(name, copyright string) debian.Package {
		return debian.Package{Name: name, Version: "1", Sources: []debian.Source{{Name: name, Version: "1"}}, Copyright: copyright, Files: []string{"/usr/bin/" + name}}
	}
	b := billWith(t, nil)
	must(t, b.AddPayload(t.Context(), Payload{
		Payload: &payload.Payload{Dir: dir, Manifest: payload.Manifest{Files: []payload.File{{Path: "layers/a.tar"}, {Path: "templates/a.yaml"}}}},
		File:    filepath.Join(dir, "packed"),
		Provenance: map[string]build.Provenance{"layers/a.tar": {
			Written: []string{"/etc/passwd"}, Packages: []debian.Package{of("bare", ""), of("fine", "free"), of("vague", "See /usr/share/common-licenses/None-1.0.")},
		}},
	}))
	wantProblems(t, b, "bare 1 has no licence text", "no component accounts for /usr/bin/stray in layers/a.tar", "common-licenses/None-1.0: no such file", "templates/a.yaml in the payload")
}

func TestTheBillNamesLicencesAndSources(t *testing.T) {
	actual, err := New(t.Context())
	must(t, err)
	goFile := func(name string) string {
		content, err := fs.ReadFile(os.DirFS(actual.goTool.GOROOT), name)
		must(t, err)
		return string(content)
	}
	b := billWith(t, map[string]string{"a.test/bsd@v1.0.0/LICENSE": goFile("LICENSE"), "a.test/bsd@v1.0.0/PATENTS": goFile("PATENTS"), "a.test/odd@v1.0.0/LICENSE": "Be kind."})
	b.addProgram(t.Context(), program(published("a.test/bsd"), published("a.test/odd")))
	b.addPackage(debian.Distribution{ID: "debian", Codename: "bookworm"}, debian.Package{
		Name: "libx1", Version: "1:2+b1", Arch: "arm64", Sources: []debian.Source{{Name: "x", Version: "1:2"}, {Name: "y", Version: "3"}},
		Copyright: "Format: 1.0\n\nFiles: *\nLicense: GPL-2+ or MIT \n License: quoted\n",
	})
	document, err := b.CycloneDX("v1")
	must(t, err)
	var compact bytes.Buffer
	must(t, json.Compact(&compact, document))
	for _, want := range []string{
		`[{"license":{"id":"BSD-3-Clause"}},{"license":{"name":"GooglePatentsFile"}}],"purl":"pkg:golang/a.test/bsd@v1.0.0"`,
		`[{"license":{"name":"See licenses.txt"}}],"purl":"pkg:golang/a.test/odd@v1.0.0"`,
		`[{"license":{"name":"GPL-2+ or MIT","acknowledgement":"declared"}}],"purl":"pkg:deb/debian/libx1@1:2%2Bb1?arch=arm64&distro=bookworm&upstream=x%401:2"`,
		"apt-get source x=1:2 y=3",
	} {
		if !strings.Contains(compact.String(), want) {
			t.Errorf("this lacks %s:\n%s", want, &compact)
		}
	}
	if again, err := b.CycloneDX("v1"); err != nil || !bytes.Equal(again, document) {
		t.Errorf("writing it again gives other bytes, or %v", err)
	}
}
