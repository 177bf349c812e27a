package image

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"
)

func TestNamesAreThoseThatARuntimeLooksUp(t *testing.T) {
	for name, want := range map[string]string{
		"app:1":               "docker.io/library/app:1 docker.io/library/app@sha256:0",
		"team/app":            "docker.io/team/app:latest docker.io/team/app@sha256:0",
		"r.test:5000/app:1.0": "r.test:5000/app:1.0 r.test:5000/app@sha256:0",
		"App:1":               " ",
	} {
		full, _ := FullName(name)
		byDigest, _ := DigestName(name, "sha256:0")
		if got := full + " " + byDigest; got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestAnImageForOtherMachinesIsRefused(t *testing.T) {
	const index = `{"manifests": [{"digest": "sha256:%s", "annotations": {"org.opencontainers.image.ref.name": "app:1"}}]}`
	blobs := map[string]string{
		"blobs/sha256/both":        `{"manifests": [{"digest": "sha256:arm"}, {"digest": "sha256:amd"}]}`,
		"./blobs/sha256/partial":   `{"manifests": [{"digest": "sha256:arm"}, {"digest": "sha256:absent"}, {"digest": "sha256:attestation"}]}`,
		"blobs/sha256/loop":        `{"manifests": [{"digest": "sha256:loop"}]}`,
		"blobs/sha256/arm":         `{"config": {"digest": "sha256:1"}}`,
		"blobs/sha256/amd":         `{"config": {"digest": "sha256:2"}}`,
		"blobs/sha256/attestation": `{"config": {"digest": "sha256:3"}}`,
		"blobs/sha256/1":           `{"os": "linux", "architecture": "arm64"}`,
		"blobs/sha256/2":           `{"os": "linux", "architecture": "amd64"}`,
		"blobs/sha256/3":           `{"os": "unknown", "architecture": "unknown"}`,
		"windows.json":             `{"os": "windows", "architecture": "amd64"}`,
	}
	const refused = "app:1 is for linux/arm64, and the nodes are linux/amd64"
	for _, c := range []struct{ file, content, want string }{
		{"index.json", fmt.Sprintf(index, "amd"), "<nil>"},
		{"index.json", fmt.Sprintf(index, "both"), "<nil>"},
		{"index.json", fmt.Sprintf(index, "loop"), "<nil>"},
		{"index.json", fmt.Sprintf(index, "arm"), refused},
		{"index.json", fmt.Sprintf(index, "partial"), refused},
		{"manifest.json", `[{"Config": "blobs/sha256/2", "RepoTags": ["ok:1"]}, {"Config": "blobs/sha256/1", "RepoTags": ["app:1"]}]`, refused},
		{"manifest.json", `[{"Config": "windows.json", "RepoTags": ["app:1"]}]`, "is for windows/amd64"},
	} {
		var file bytes.Buffer
		w := tar.NewWriter(&file)
		add := func(name, content string) {
			if err := w.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))}); err != nil {
				t.Fatal(err)
			}
			if _, err := io.WriteString(w, content); err != nil {
				t.Fatal(err)
			}
		}
		for name, content := range blobs {
			add(name, content)
		}
		add(c.file, c.content)
		if got := fmt.Sprint(CheckPlatform(bytes.NewReader(file.Bytes()), "amd64")); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", c.content, got, c.want)
		}
	}
}

func TestEveryUsualCompressionIsRead(t *testing.T) {
	// Each is the word "archive", as the program of that name compressed it.
	for program, data := range map[string]string{
		"cat":   "archive",
		"gzip":  "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\x4b\x2c\x4a\xce\xc8\x2c\x4b\x05\x00\x9c\x5d\xfc\xd5\x07\x00\x00\x00",
		"bzip2": "\x42\x5a\x68\x39\x31\x41\x59\x26\x53\x59\x24\x5f\x51\xb6\x00\x00\x00\x01\x80\x2a\x60\x11\x00\x20\x00\x31\x0c\x01\x06\x9b\x42\x23\x09\x45\xdc\x91\x4e\x14\x24\x09\x17\xd4\x6d\x80",
		"xz":    "\xfd\x37\x7a\x58\x5a\x00\x00\x04\xe6\xd6\xb4\x46\x02\x00\x21\x01\x16\x00\x00\x00\x74\x2f\xe5\xa3\x01\x00\x06\x61\x72\x63\x68\x69\x76\x65\x00\x00\xe6\xb1\x27\x2e\xa6\x5c\xa9\x65\x00\x01\x1f\x07\x16\x2e\xb8\x73\x1f\xb6\xf3\x7d\x01\x00\x00\x00\x00\x04\x59\x5a",
		"zstd":  "\x28\xb5\x2f\xfd\x04\x58\x39\x00\x00\x61\x72\x63\x68\x69\x76\x65\xed\x1d\xd8\x25",
	} {
		r, err := Decompress(strings.NewReader(data))
		if err != nil {
			t.Fatalf("%s: %v", program, err)
		}
		if got, err := io.ReadAll(r); string(got) != "archive" || err != nil || r.Close() != nil {
			t.Errorf("%s: got %q, %v", program, got, err)
		}
	}
}
