package image

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"io"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// Decompress returns the tar archive in r. Like "docker load", it takes gzip, bzip2, xz, zstd or no compression.
func Decompress(r io.Reader) (io.ReadCloser, error) {
	in := bufio.NewReaderSize(r, 1<<20)
	// A short read matches no format, and any error comes again with the next read.
	start, _ := in.Peek(6)
	switch {
	case bytes.HasPrefix(start, []byte("\x1f\x8b")):
		return gzip.NewReader(in)
	case bytes.HasPrefix(start, []byte("BZh")):
		return io.NopCloser(bzip2.NewReader(in)), nil
	case bytes.HasPrefix(start, []byte("\xfd7zXZ\x00")):
		plain, err := xz.NewReader(in)
		return io.NopCloser(plain), err
	// pzstd starts with a frame that readers skip.
	case bytes.HasPrefix(start, []byte("\x28\xb5\x2f\xfd")), bytes.HasPrefix(start, []byte("\x50\x2a\x4d\x18")):
		plain, err := zstd.NewReader(in)
		if err != nil {
			return nil, err
		}
		return plain.IOReadCloser(), nil
	}
	return io.NopCloser(in), nil
}
