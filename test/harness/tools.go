package harness

import (
	"os"
	"path/filepath"
	"testing"
)

// Tool returns the path of a program from one of the conda-forge packages that the Makefile lists in TOOLS.
func Tool(t *testing.T, pkg, program string) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	Must(t, err)
	path := filepath.Join(cache, "coven-tools", pkg, "bin", program)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v; \"make _tools\" installs %s", err, pkg)
	}
	return path
}
