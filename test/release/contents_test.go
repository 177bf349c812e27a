//go:build cluster

package release

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"coven/shared/image"
	h "coven/test/harness"
)

// shipped is a file that a user finds on unpacking a release as far as it goes. None of the bill's code is used to find it.
type shipped struct {
	sha256 string
	elf    bool
	// program is set for a Go program.
	program *debug.BuildInfo
	// text is set for a file of licences, and for the bill.
	text string
}

// contents has the files by their paths. "!" follows the name of an archive that holds the rest of the path.
type contents map[string]shipped

// readTar calls visit for each file of a tar archive that has content.
func readTar(t *testing.T, r io.Reader, visit func(name string, content []byte)) {
	t.Helper()
	var buffer []byte
	for entries := tar.NewReader(r); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		h.Must(t, err)
		if header.Typeflag == tar.TypeReg {
			buffer = slices.Grow(buffer[:0], int(header.Size))[:header.Size]
			_, err := io.ReadFull(entries, buffer)
			h.Must(t, err)
			visit(header.Name, buffer)
		}
	}
}

func readCompressedTar(t *testing.T, file string, visit func(name string, content []byte)) {
	t.Helper()
	opened, err := os.Open(file)
	h.Must(t, err)
	defer opened.Close()
	plain, err := image.Decompress(opened)
	h.Must(t, err)
	defer plain.Close()
	readTar(t, plain, visit)
}

func isTar(content []byte) bool { return len(content) > 262 && string(content[257:262]) == "ustar" }

// add adds a file, and all that is inside it.
func (c contents) add(t *testing.T, name string, content []byte) {
	t.Helper()
	f := shipped{sha256: fmt.Sprintf("%x", sha256.Sum256(content)), elf: bytes.HasPrefix(content, []byte("\x7fELF"))}
	// Most files are no Go programs.
	f.program, _ = buildinfo.Read(bytes.NewReader(content))
	if strings.HasSuffix(name, "/copyright") || strings.HasSuffix(name, "licenses.txt") || strings.HasSuffix(name, ".cdx.json") {
		f.text = string(content)
	}
	c[name] = f

	inside := func(inner string, content []byte) { c.add(t, name+"!"+inner, content) }
	switch {
	case isTar(content) && strings.Contains(name, "!images/"):
		// An image's layers hold its files. The rest of its archive only describes them.
		readTar(t, bytes.NewReader(content), func(_ string, blob []byte) {
			if isTar(blob) {
				readTar(t, bytes.NewReader(blob), inside)
			}
		})
	case isTar(content):
		readTar(t, bytes.NewReader(content), inside)
	case bytes.HasPrefix(content, []byte("PK\x03\x04")):
		charm, err := zip.NewReader(bytes.NewReader(content), int64(len(content)))
		h.Must(t, err)
		for _, entry := range charm.File {
			content, err := fs.ReadFile(charm, entry.Name)
			h.Must(t, err)
			inside(entry.Name, content)
		}
	}
}
