// Package charmtest packs small charms for the tests of the harness.
package charmtest

import (
	"archive/zip"
	"bytes"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"testing"
)

// Pack writes files as dir/name.charm, and returns its path. A manifest and a
// dispatch that does nothing are added if they are missing.
func Pack(t *testing.T, dir, name string, files map[string]string) string {
	t.Helper()
	all := map[string]string{
		"manifest.yaml": `bases: [{name: ubuntu, channel: "24.04", architectures: [amd64]}]`,
		"dispatch":      "#!/bin/sh\n",
	}
	maps.Copy(all, files)
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	for file, content := range all {
		header := &zip.FileHeader{Name: file}
		header.SetMode(0o644)
		if file == "dispatch" && content != "" {
			header.SetMode(0o755)
		}
		w, err := archive.CreateHeader(header)
		if err == nil {
			_, err = io.WriteString(w, content)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(dir, name+".charm")
	if err := errors.Join(archive.Close(), os.WriteFile(path, packed.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

// File writes dir/name, and returns its path.
func File(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
