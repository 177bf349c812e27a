package payload_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"coven/shared/payload"
	"coven/test/fuzzing"
)

// oneContent is a manifest whose files all hold "node".
func oneContent(paths ...string) payload.Manifest {
	m := payload.Manifest{APIVersion: payload.APIVersion, Kubernetes: "v1.37.2", Etcd: "v3.6.17"}
	for _, path := range paths {
		m.Files = append(m.Files, payload.File{Path: path, SHA256: sum("node"), Size: 4, Use: payload.UseNode})
	}
	return m
}

func compressor(f *testing.F) func([]byte) []byte {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	fuzzing.Check(f, err)
	return func(data []byte) []byte { return encoder.EncodeAll(data, nil) }
}

// unpackAll holds that only the manifest's files appear, each whole and in its
// place, and the manifest only with all of them.
func unpackAll(t *testing.T, data []byte) (opened *payload.Payload, err error) {
	a, err := payload.ReadArchive(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	defer a.Close()
	const inside = "a/b/c/payload/"
	top := t.TempDir()
	a.Dir = filepath.Join(top, inside)
	err = a.UnpackAll(a.Dir)
	files := fuzzing.Files(t, top)
	if manifest, whole := files[inside+payload.ManifestName]; whole != (err == nil) || whole && (sum(manifest) != a.ID || len(files) != len(a.Files)+1) {
		t.Errorf("with the error %v, the folder holds %q", err, files)
	}
	delete(files, inside+payload.ManifestName)
	for name := range files {
		rel, within := strings.CutPrefix(name, inside)
		if f, listed := a.File(rel); !within || !listed || a.Verify(f) != nil {
			t.Errorf("%q is written", name)
		}
	}
	return a.Payload, err
}

// FuzzManifest holds that a manifest which is accepted can be unpacked, given the files that it lists.
func FuzzManifest(f *testing.F) {
	for _, paths := range [][]string{{"bin/kubelet", "images/a.tar"}, {"../a"}, {"a", "a/b"}, {"a/b/c", "a"}, {"manifest.json/a"}, {"a\x00"}} {
		f.Add(fuzzing.JSON(f, oneContent(paths...)))
	}
	f.Add(bytes.Replace(fuzzing.JSON(f, oneContent("a")), []byte(sum("node")), []byte(strings.ToUpper(sum("node"))), 1))
	compress := compressor(f)
	f.Fuzz(func(t *testing.T, manifest []byte) {
		p, err := payload.Open(filepath.Dir(fuzzing.Put(t, payload.ManifestName, manifest)))
		if err != nil {
			return
		}
		if old := oneContent(); payload.CheckUpgrade(old, p.Manifest) == nil && payload.CheckUpgrade(p.Manifest, p.Manifest) != nil {
			t.Errorf("a cluster can move to %+v, and not stay on it", p.Manifest)
		}
		entries := []fuzzing.Entry{{Name: payload.ManifestName, Data: manifest}}
		for _, file := range p.Files {
			// The length of a name is the file system's to limit.
			if file.Size != 4 || !strings.EqualFold(file.SHA256, sum("node")) || len(file.Path) > 200 {
				return
			}
			entries = append(entries, fuzzing.Entry{Name: file.Path, Data: []byte("node")})
		}
		_, err = unpackAll(t, compress(fuzzing.Tar(t, entries...)))
		fuzzing.Check(t, err)
	})
}

// FuzzArchive alters a packed payload, outside its compression or inside.
func FuzzArchive(f *testing.F) {
	compress := compressor(f)
	plain := fuzzing.Tar(f,
		fuzzing.Entry{Name: payload.ManifestName, Data: fuzzing.JSON(f, oneContent("bin/a", "b"))},
		fuzzing.Entry{Name: "../stray"}, fuzzing.Entry{Name: "b", Data: []byte("node")}, fuzzing.Entry{Name: "bin/a", Data: []byte("node")})
	f.Add(plain, true)
	f.Add(compress(plain), false)
	f.Fuzz(func(t *testing.T, data []byte, inside bool) {
		if inside {
			data = compress(data)
		}
		p, err := unpackAll(t, data)
		if err != nil {
			return
		}
		var packed bytes.Buffer
		fuzzing.Check(t, p.Pack(&packed))
		fuzzing.Check(t, os.RemoveAll(p.Dir))
		if again, err := unpackAll(t, packed.Bytes()); err != nil || again.ID != p.ID {
			t.Errorf("packed again, it gives %v", err)
		}
	})
}
