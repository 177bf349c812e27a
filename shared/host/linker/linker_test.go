package linker

import (
	"path/filepath"
	"slices"
	"testing"

	"coven/shared/host"
)

func TestLibrariesOfADynamicProgram(t *testing.T) {
	loader, libraries, err := Libraries(t.Context(), "/bin/sh")
	hasLibc := slices.ContainsFunc(libraries, func(path string) bool { return filepath.Base(path) == "libc.so.6" })
	missing := slices.ContainsFunc(append(libraries, loader), func(path string) bool { return !host.Exists(path) })
	if err != nil || !hasLibc || missing {
		t.Errorf("got %q and %q, %v", loader, libraries, err)
	}
}
