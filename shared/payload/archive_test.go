package payload_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/payload"
)

func packed(t *testing.T) (*payload.Payload, []byte) {
	t.Helper()
	p, _, err := open(t, payload.Manifest{APIVersion: payload.APIVersion, Files: []payload.File{
		{Path: "etcd", SHA256: sum("master"), Size: 6, Use: payload.UseMaster},
		{Path: "kubelet", SHA256: sum("node"), Size: 4, Use: payload.UseNode, Executable: true},
	}})
	if err != nil {
		t.Fatal(err)
	}
	write(t, p.Path("etcd"), "master")
	write(t, p.Path("kubelet"), "node")
	var data bytes.Buffer
	if err := p.Pack(&data); err != nil {
		t.Fatal(err)
	}
	return p, data.Bytes()
}

func unpack(data []byte, dir string, role catalog.Role, edit func(*payload.Archive)) error {
	a, err := payload.ReadArchive(bytes.NewReader(data))
	if err != nil {
		return err
	}
	defer a.Close()
	if edit != nil {
		edit(a)
	}
	return a.Unpack(dir, role)
}

func TestUnpackGivesARoleItsFilesAndMendsThem(t *testing.T) {
	p, data := packed(t)
	dir := filepath.Join(t.TempDir(), "new")
	if err := unpack(data, dir, catalog.Worker, nil); err != nil {
		t.Fatal(err)
	}
	kubelet, err := os.Stat(filepath.Join(dir, "kubelet"))
	if _, absent := os.Stat(filepath.Join(dir, "etcd")); err != nil || kubelet.Mode() != 0o755 || absent == nil {
		t.Fatalf("a worker has kubelet: %v, and etcd: %v", err, absent)
	}
	write(t, filepath.Join(dir, "etcd"), "damage")
	if err := unpack(data, dir, catalog.Master, nil); err != nil {
		t.Fatal(err)
	}
	copied, err := payload.Open(dir)
	if err != nil || copied.ID != p.ID || copied.Verify(p.Files[0]) != nil {
		t.Errorf("the copy is %+v, %v", copied, err)
	}
	if now, _ := os.Stat(filepath.Join(dir, "kubelet")); !os.SameFile(now, kubelet) {
		t.Error("a sound file was written again")
	}
}

func TestABadArchiveLeavesNoManifest(t *testing.T) {
	_, data := packed(t)
	for _, c := range []struct {
		fault string
		data  []byte
		edit  func(*payload.Archive)
	}{
		{"not a packed payload", nil, nil},
		{"not a packed payload", []byte("some other file"), nil},
		{"its checksum is", data, func(a *payload.Archive) { a.Files[0].SHA256 = sum("other") }},
		{"lacks 1 files", data, func(a *payload.Archive) { a.Files[0].Path = "absent" }},
	} {
		dir := t.TempDir()
		if err := unpack(c.data, dir, catalog.Master, c.edit); err == nil || !strings.Contains(err.Error(), c.fault) {
			t.Errorf("got %v, want %q", err, c.fault)
		}
		if _, err := payload.Open(dir); err == nil {
			t.Errorf("%s: the folder passes for a payload", c.fault)
		}
	}
}

func TestPackRefusesADamagedPayload(t *testing.T) {
	p, _ := packed(t)
	write(t, p.Path("etcd"), "damage")
	if err := p.Pack(new(bytes.Buffer)); err == nil || !strings.Contains(err.Error(), "cannot verify etcd") {
		t.Errorf("got %v", err)
	}
}
