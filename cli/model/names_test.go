package model

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestCheckName(t *testing.T) {
	for name, valid := range map[string]bool{
		"default": true, "0-a": true, strings.Repeat("a", 63): true, strings.Repeat("a", 64): false,
		"": false, "..": false, "a/b": false, "-a": false, "Prod": false, "a\n": false,
	} {
		if err := CheckName(name); (err == nil) != valid {
			t.Errorf("%q gives %v", name, err)
		}
	}
}

func TestNamesListsOnlyModelFolders(t *testing.T) {
	h := Home{Dir: t.TempDir()}
	for _, name := range []string{"b", "a", ".hidden"} {
		if err := os.MkdirAll(filepath.Join(h.Dir, "models", name), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.WriteFile(filepath.Join(h.Dir, "models", "file"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if got, err := h.Names(); err != nil || !slices.Equal(got, []string{"a", "b"}) {
		t.Errorf("got %q, %v", got, err)
	}
}
