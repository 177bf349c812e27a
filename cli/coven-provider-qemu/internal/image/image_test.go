package image

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"coven/shared/debian"
)

func TestNameFollowsThePackages(t *testing.T) {
	d := debian.Distribution{ID: "debian", Codename: "bookworm"}
	name := func(extra ...string) string { return variant(d, extra).Name(d) }
	if name("jq", "gdb") != name("gdb", "jq", "gdb", "sudo") {
		t.Error("the order or a repeat changes the name")
	}
	if name() == name("jq") {
		t.Error("a package does not change the name")
	}
	if packages := variant(debian.Distribution{ID: "ubuntu"}, nil).Packages; !slices.Contains(packages, "linux-image-virtual") {
		t.Errorf("Ubuntu's kernel is not among %v", packages)
	}
}

func TestKeptImageOutlivesTheCache(t *testing.T) {
	img, kept := Image{Dir: t.TempDir()}, filepath.Join(t.TempDir(), "images", "one")
	for _, name := range []string{Kernel, Initrd, Disk} {
		if err := os.WriteFile(filepath.Join(img.Dir, name), []byte(name), 0o444); err != nil {
			t.Fatal(err)
		}
	}
	for range 2 {
		if err := img.Keep(t.Context(), kept); err != nil {
			t.Fatal(err)
		}
		if err := os.RemoveAll(img.Dir); err != nil {
			t.Fatal(err)
		}
	}
	if data, err := os.ReadFile(filepath.Join(kept, Disk)); string(data) != Disk {
		t.Errorf("the disk holds %q: %v", data, err)
	}
}
