// Package text turns what people's editors and tools write into plain strings.
package text

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxBytes is the size limit of a bundle, of an option's file, and of any other text that Read takes.
const MaxBytes = 1 << 20

// ErrTooLarge is the error for text over its limit.
var ErrTooLarge = errors.New("it is larger than the limit")

// EncodingError says that bytes are not text.
type EncodingError struct {
	// Line is the first line that is not text, counted from 1.
	Line int
}

func (e *EncodingError) Error() string {
	return fmt.Sprintf("line %d is neither UTF-8 nor UTF-16 with a byte-order mark; save it as UTF-8", e.Line)
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Read returns the text in r as UTF-8, with every line ending in "\n" alone.
func Read(r io.Reader) (string, error) { return ReadUpTo(r, MaxBytes) }

// ReadUpTo is Read with another limit, which is a whole number of MiB.
func ReadUpTo(r io.Reader, limit int) (string, error) {
	raw, err := readBytes(r, limit)
	if err != nil {
		return "", err
	}
	decoded := lineEnds.Replace(Decode(string(raw)))
	for i, line := range strings.Split(decoded, "\n") {
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return "", &EncodingError{Line: i + 1}
		}
	}
	return decoded, nil
}

// ReadBytes returns the bytes in r as they are, up to MaxBytes.
func ReadBytes(r io.Reader) ([]byte, error) { return readBytes(r, MaxBytes) }

func readBytes(r io.Reader, limit int) ([]byte, error) {
	raw, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if len(raw) > limit {
		return nil, errors.Join(fmt.Errorf("%w of %d MiB; check that it is the right file", ErrTooLarge, limit>>20), err)
	}
	return raw, err
}

// Decode reads s as its byte-order mark says, and drops the mark. Without a mark s stays as it is.
func Decode(s string) string {
	// These decoders replace what they cannot read, and never fail.
	decoded, _, _ := transform.String(unicode.BOMOverride(transform.Nop), s)
	return decoded
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// JSONAsYAML prepares a JSON document for Go's YAML parsers, which refuse the
// escape \/ and surrogate pairs. Every value keeps its line. Other text stays as it is.
func JSONAsYAML(s string) string {
	if !json.Valid([]byte(s)) {
		return s
	}
	// A tab in valid JSON is only spacing, and YAML refuses one at the start of a line.
	return jsonString.ReplaceAllStringFunc(strings.ReplaceAll(s, "\t", " "), func(quoted string) string {
		var value string
		// It is a string of a valid document.
		_ = json.Unmarshal([]byte(quoted), &value)
		return strconv.Quote(value)
	})
}
