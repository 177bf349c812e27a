package build

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestToolchainVersion(t *testing.T) {
	for _, c := range []struct{ installed, goToolchain, want string }{
		{"go1.26.8", "local", "go1.26.8"},
		{"go1.27.0 X:custom", "auto", "go1.27.0 X:custom"},
		{"go1.22.2", "auto", "go1.26.8"},
		{"go1.22.2", "local", ""},
		{"go1.19.8", "", ""},
	} {
		if got, ok := toolchainVersion(c.installed, c.goToolchain, "go1.26.8"); got != c.want || ok != (c.want != "") {
			t.Errorf("%+v gives %q, %v", c, got, ok)
		}
	}
}

func TestFindGoRefusesAnOldGo(t *testing.T) {
	t.Setenv("GOTOOLCHAIN", "local")
	_, err := findGo(t.Context(), "go1.999.0")
	wantError(t, err, "too old", "install Go 1.999.0")
}

func TestFindGoHonoursTheUsersPlaces(t *testing.T) {
	settings := filepath.Join(t.TempDir(), "env")
	must(t, os.WriteFile(settings, []byte("GOPROXY=file:///mirror\nGOFLAGS=-race\n"), 0o644))
	t.Setenv("GOENV", settings)
	t.Setenv("GOPROXY", "")
	t.Setenv("GOMODCACHE", "/modules")
	g, err := findGo(t.Context(), "go1.24.0")
	must(t, err)
	for _, want := range []string{"GOPROXY=file:///mirror", "GOMODCACHE=/modules", "GOENV=off"} {
		if !slices.Contains(g.env, want) {
			t.Errorf("the environment lacks %s", want)
		}
	}
}
