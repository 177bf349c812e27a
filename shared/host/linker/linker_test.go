package linker

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"coven/shared/host"
)

func TestLibrariesAreThoseThatTheLoaderLists(t *testing.T) {
	for _, program := range []string{"/bin/sh", "/bin/ls", "/usr/bin/apt-get"} {
		libraries, err := Libraries("/", program)
		hasLibc := slices.ContainsFunc(libraries, func(path string) bool { return filepath.Base(path) == "libc.so.6" })
		if err != nil || !hasLibc {
			t.Fatalf("%s loads %q, %v", program, libraries, err)
		}
		listing, err := host.Output(host.Command(t.Context(), libraries[0], "--list", program))
		want := slices.DeleteFunc(strings.Fields(listing), func(word string) bool { return !filepath.IsAbs(word) })
		slices.Sort(want)
		if slices.Sort(libraries); err != nil || !slices.Equal(libraries, slices.Compact(want)) {
			t.Errorf("%s loads %q, and the loader lists %q, %v", program, libraries, want, err)
		}
	}
}

func TestLibrariesUnderAnotherRoot(t *testing.T) {
	root := t.TempDir()
	put := func(path string, data []byte) {
		if err := host.Public(filepath.Join(root, path), data).Write(); err != nil {
			t.Fatal(err)
		}
	}
	put("sh", host.Content("/bin/sh"))
	if _, err := Libraries(root, "/sh"); err == nil || !strings.Contains(err.Error(), "/sh needs the library lib") {
		t.Errorf("a root without libraries gives %v", err)
	}

	want, err := Libraries("/", "/bin/sh")
	if err != nil {
		t.Fatal(err)
	}
	put("etc/ld.so.conf.d/own.conf", []byte("# two folders\n/foreign\n/own # the right one\n"))
	for i := 1; i < len(want); i++ {
		data, name := host.Content(want[i]), filepath.Base(want[i])
		want[i] = "/own/" + name
		put(want[i], data)
		// Byte 18 of the ELF header is the machine.
		data[18]++
		put("/foreign/"+name, data)
	}
	if got, err := Libraries(root, "/sh"); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}
