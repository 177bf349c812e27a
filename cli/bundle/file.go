package bundle

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"coven/charms/bundles"
)

const (
	byteOrderMark = "\ufeff"
	includeFile   = "include-file://"
	includeBase64 = "include-base64://"
)

// readFile makes the first pass over one file. It returns false when some of
// the file stays unread, so that merging would only mislead.
func (r *reader) readFile(order int, path string) bool {
	path, raw, err := readBundle(path)
	file := position{order: order, file: path}
	if err != nil {
		r.fault(file, "cannot read the file: %v", err)
		return false
	}
	text := decodeText(raw)
	if line := firstBadLine(text); line > 0 {
		r.fault(file.onLine(line), "this is not UTF-8 or UTF-16 text; save the file as UTF-8")
		return false
	}
	roots, ok := r.parse(file, text)
	if !ok {
		return false
	}
	if order == 0 && len(roots) == 0 {
		r.fault(file.onLine(1), "the bundle is empty; list its applications under the key applications")
		return false
	}
	for _, root := range roots {
		if len(r.documents) == maxDocuments {
			r.fault(root.at, "there are more than %d documents; join some of the overlays", maxDocuments)
			return false
		}
		ok = r.readDocument(root) && ok
	}
	return ok && r.budget.err() == nil
}

// readBundle reads a file, a folder's bundle.yaml, or else the built-in bundle of
// that name. It also returns what to call it.
func readBundle(name string) (path string, raw []byte, err error) {
	path = name
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, "bundle.yaml")
	}
	raw, err = readLimited(path)
	if !errors.Is(err, fs.ErrNotExist) || strings.Contains(name, "/") {
		return path, raw, err
	}
	if builtIn, found := bundles.Read(name); found {
		return name, builtIn, nil
	}
	return path, nil, fmt.Errorf("%w, or name a built-in one: %s", err, strings.Join(bundles.Names(), ", "))
}

// readLimited reads a file or a pipe. Its errors leave the path to the caller.
func readLimited(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, withoutPath(err)
	}
	defer func() { _ = f.Close() }()
	raw, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if err != nil {
		return nil, withoutPath(err)
	}
	if len(raw) > maxFileBytes {
		return nil, fmt.Errorf("it is larger than the limit of %d MiB; check that it is the right file", maxFileBytes>>20)
	}
	return raw, nil
}

func withoutPath(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%w; check the path", e.Err)
	}
	return err
}

// decodeText undoes what editors do to text: UTF-16, byte-order marks (also
// those left by joining files) and other line ends.
func decodeText(raw []byte) string {
	text := string(raw)
	if order := utf16Order(raw); order != nil {
		units := make([]uint16, len(raw)/2)
		for i := range units {
			units[i] = order.Uint16(raw[2*i:])
		}
		text = string(utf16.Decode(units))
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	return strings.ReplaceAll(strings.TrimPrefix(text, byteOrderMark), "\n"+byteOrderMark, "\n")
}

// utf16Order recognises UTF-16 as YAML does: by its mark, or by the zero half
// of a first character in ASCII.
func utf16Order(raw []byte) binary.ByteOrder {
	switch {
	case len(raw) < 2 || len(raw)%2 != 0:
		return nil
	case bytes.HasPrefix(raw, []byte{0xff, 0xfe}) || raw[1] == 0:
		return binary.LittleEndian
	case bytes.HasPrefix(raw, []byte{0xfe, 0xff}) || raw[0] == 0:
		return binary.BigEndian
	}
	return nil
}

func firstBadLine(text string) int {
	number := 0
	for line := range strings.Lines(text) {
		number++
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return number
		}
	}
	return 0
}

// included returns a field's text, or the content of the file that it names.
func (r *reader) included(f field) (string, bool) {
	text, ok := r.text(f)
	path, asText := strings.CutPrefix(text, includeFile)
	path, asBase64 := strings.CutPrefix(path, includeBase64)
	if !asText && !asBase64 {
		return text, ok
	}
	if r.budget.err() != nil {
		return "", false
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(f.at.file), path)
	}
	text, err := readInclude(path, asBase64)
	if err == nil {
		err = r.budget.spend(text)
	}
	if err != nil {
		r.fault(f.at, "cannot include %s: %v", path, err)
		return "", false
	}
	return text, true
}

func readInclude(path string, asBase64 bool) (string, error) {
	// Opening a pipe or a terminal may block for ever.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return "", errors.New("it is not a regular file; check the path")
	}
	raw, err := readLimited(path)
	if err != nil {
		return "", err
	}
	if asBase64 {
		return base64.StdEncoding.EncodeToString(raw), nil
	}
	// Editors end the last line, and no option wants that in its value.
	text := strings.TrimRight(decodeText(raw), "\n")
	switch {
	case firstBadLine(text) > 0:
		return "", fmt.Errorf("it is not UTF-8 or UTF-16 text; save it as UTF-8 or use %s", includeBase64)
	case strings.HasPrefix(text, includeFile) || strings.HasPrefix(text, includeBase64):
		return "", errors.New("it names another file to include; name that file here")
	}
	return text, nil
}
