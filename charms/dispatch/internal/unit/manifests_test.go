package unit

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"strings"
	"testing"
)

// packSets makes an archive from pairs of a file's name and its content.
func packSets(t *testing.T, files ...string) []byte {
	t.Helper()
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	var err error
	for i := 0; i < len(files); i += 2 {
		err = errors.Join(err, archive.WriteHeader(&tar.Header{Name: files[i], Size: int64(len(files[i+1]))}))
		_, written := archive.Write([]byte(files[i+1]))
		err = errors.Join(err, written)
	}
	if err := errors.Join(err, archive.Close(), zipped.Close()); err != nil {
		t.Fatal(err)
	}
	return packed.Bytes()
}

func TestReadSets(t *testing.T) {
	whole := packSets(t, "a.yaml", "one", "b.yaml", "two")
	for want, archive := range map[string][]byte{
		"map[extra-manifests.a:one extra-manifests.b:two] <nil>": packSets(t, "sets/", "", "sets/a.yaml", "\ufeffone\r\n", "sets/._a.yaml", "\x00", "b.yml", "two"),
		"map[] <nil>":                         nil,
		`"Notes.txt" is not named NAME.yaml`:  packSets(t, "Notes.txt", "one"),
		"two files are for extra-manifests.a": packSets(t, "a.yaml", "one", "old/a.yaml", "two"),
		`"a.yaml" is empty`:                   packSets(t, "a.yaml", "\n"),
		"not a whole archive":                 []byte(strings.Repeat("kind: ConfigMap\n", 100)),
		"unexpected EOF":                      whole[:len(whole)/2],
	} {
		if got := fmt.Sprint(readSets(bytes.NewReader(archive))); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
