//go:build cluster

package tutorial

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"coven/shared/payload"
	"coven/shared/payload/build"
	h "coven/test/harness"
)

// packPostgres puts conda-forge's PostgreSQL on the base of the stand-in images, which has a shell and the C library.
func packPostgres(t *testing.T) string {
	t.Helper()
	bin := filepath.Dir(h.Tool(t, "postgresql", "postgres"))
	version, err := exec.CommandContext(t.Context(), filepath.Join(bin, "postgres"), "--version").Output()
	h.Must(t, err)
	h.Contains(t, string(version), " "+strings.TrimPrefix(postgresImage, "postgres:"))

	dir := t.TempDir()
	// The official image has this user.
	h.Must(t, os.Mkdir(filepath.Join(dir, "etc"), 0o755))
	h.Must(t, os.WriteFile(filepath.Join(dir, "etc", "passwd"), []byte("root:x:0:0::/:/bin/sh\npostgres:x:999:999::/tmp:/bin/sh\n"), 0o644))
	// The package knows the folder that it was installed in, so it keeps that path. The base may have the top of that closed.
	layer, prefix := filepath.Join(dir, "layer.tar"), filepath.Dir(bin)[1:]
	out, err := exec.CommandContext(t.Context(), "tar", "--create", "--file", layer, "--mode", "a+rX", "--exclude", "*.a",
		"--directory", dir, "etc/passwd", "--directory", "/", "--no-recursion", strings.Split(prefix, "/")[0], "--recursion", prefix+"/bin", prefix+"/lib", prefix+"/share").CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	base := h.Built(t, build.Variant{With: build.OptionalParts()}).Path(payload.BaseLayer)
	return h.PackLayers(t, postgresImage, v1.Config{Env: []string{"PATH=" + bin + ":/usr/bin:/bin"}}, base, layer)
}
