package payload_test

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"coven/shared/payload"
)

func sum(data string) string {
	s := sha256.Sum256([]byte(data))
	return hex.EncodeToString(s[:])
}

func manifest() payload.Manifest {
	return payload.Manifest{APIVersion: payload.APIVersion, Files: []payload.File{
		{Path: "kubelet", SHA256: sum("node"), Size: 4, Use: payload.UseNode},
		{Path: "images/etcd.tar", SHA256: sum(""), Use: payload.UseMaster, Image: "localhost/coven/etcd:v3"},
		{Path: "bin/kubectl", SHA256: sum(""), Use: payload.UseClient},
	}}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, m payload.Manifest) (p *payload.Payload, text string, err error) {
	t.Helper()
	data, err := json.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	write(t, filepath.Join(dir, payload.ManifestName), string(data))
	p, err = payload.Open(dir)
	return p, string(data), err
}

func TestOpen(t *testing.T) {
	p, text, err := open(t, manifest())
	if err != nil {
		t.Fatal(err)
	}
	if p.ID != sum(text) {
		t.Errorf("ID = %s, want the manifest's checksum", p.ID)
	}
	if got := p.Select(payload.UseMaster, payload.UseNode); !slices.Equal(got, manifest().Files[:2]) {
		t.Errorf("Select = %v", got)
	}
	if p.Image("etcd") != "localhost/coven/etcd:v3" || p.Image("etc") != "" {
		t.Errorf("Image gives %q for etcd and %q for etc", p.Image("etcd"), p.Image("etc"))
	}
	if _, ok := p.File("bin/absent"); ok {
		t.Error("File finds what is not listed")
	}
	if _, err := payload.Open(t.TempDir()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an empty folder gives %v", err)
	}
}

func TestOpenRefuses(t *testing.T) {
	for name, change := range map[string]func(*payload.Manifest){
		"a newer format":    func(m *payload.Manifest) { m.APIVersion = "coven/v2" },
		"a parent path":     func(m *payload.Manifest) { m.Files[0].Path = "../x" },
		"an absolute path":  func(m *payload.Manifest) { m.Files[0].Path = "/x" },
		"an unclean path":   func(m *payload.Manifest) { m.Files[0].Path = "bin/../x" },
		"the manifest":      func(m *payload.Manifest) { m.Files[0].Path = payload.ManifestName },
		"a duplicate":       func(m *payload.Manifest) { m.Files[0].Path = "bin/kubectl" },
		"a short checksum":  func(m *payload.Manifest) { m.Files[0].SHA256 = "ab" },
		"an unknown use":    func(m *payload.Manifest) { m.Files[0].Use = "other" },
		"a size below zero": func(m *payload.Manifest) { m.Files[0].Size = -1 },
	} {
		m := manifest()
		change(&m)
		if _, _, err := open(t, m); err == nil {
			t.Errorf("Open accepts %s", name)
		}
	}
}

func TestVerify(t *testing.T) {
	p, _, err := open(t, manifest())
	if err != nil {
		t.Fatal(err)
	}
	f := p.Files[0]
	if err := p.Verify(f); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}
	for content, want := range map[string]string{"no": "2 bytes, not 4", "mode": "checksum"} {
		write(t, p.Path(f.Path), content)
		if err := p.Verify(f); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", content, err, want)
		}
	}
	write(t, p.Path(f.Path), "node")
	if err := p.Verify(f); err != nil {
		t.Error(err)
	}
}
