package transfer

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestPackKeepsOnlyTheExecutableBit(t *testing.T) {
	cases := []struct {
		name   string
		mode   fs.FileMode
		packed int64
	}{{"program", 0o700, 0o755}, {"data", 0o600, 0o644}}
	var files []File
	for _, c := range cases {
		from := filepath.Join(t.TempDir(), c.name)
		if err := os.WriteFile(from, []byte(c.name), c.mode); err != nil {
			t.Fatal(err)
		}
		files = append(files, File{from, "/opt/" + c.name})
	}
	var packed bytes.Buffer
	if err := pack(&packed, files); err != nil {
		t.Fatal(err)
	}
	archive := tar.NewReader(&packed)
	for _, c := range cases {
		header, err := archive.Next()
		if err != nil {
			t.Fatal(err)
		}
		if data, err := io.ReadAll(archive); err != nil || header.Name != "opt/"+c.name || header.Mode != c.packed || string(data) != c.name {
			t.Errorf("%s is packed as %s, mode %o, with %q, %v", c.name, header.Name, header.Mode, data, err)
		}
	}
}

func TestPackReportsAMissingFile(t *testing.T) {
	if err := pack(io.Discard, []File{{filepath.Join(t.TempDir(), "absent"), "/a"}}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}
