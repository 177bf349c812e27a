package build

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"
)

// epoch is the time of everything in an image, so that builds give equal bytes.
var epoch = time.Unix(0, 0).UTC()

// bindCapability is the value of the security.capability attribute that makes
// CAP_NET_BIND_SERVICE permitted and effective: little-endian words for the
// revision (2) with the effective flag, the permitted set (bit 10), and three
// empty sets.
const bindCapability = "\x01\x00\x00\x02" + "\x00\x04\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"

// layerFile is a file of an image: a copy of the host's file source, a symbolic link, or text.
type layerFile struct {
	path          string
	mode          int64
	source        string
	text          string
	link          string
	bindsLowPorts bool
}

// writeLayer writes the files, their folders and /tmp as a tar stream.
func writeLayer(ctx context.Context, w io.Writer, files []layerFile) error {
	modes := map[string]int64{"/tmp": 0o1777}
	for _, f := range files {
		for dir := path.Dir(f.path); dir != "/"; dir = path.Dir(dir) {
			if modes[dir] == 0 {
				modes[dir] = 0o755
			}
		}
	}
	tw := tar.NewWriter(w)
	for _, dir := range slices.Sorted(maps.Keys(modes)) {
		if err := tw.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir[1:] + "/", Mode: modes[dir], ModTime: epoch}); err != nil {
			return err
		}
	}
	for _, f := range files {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := f.write(tw); err != nil {
			return err
		}
	}
	return tw.Close()
}

func (f layerFile) write(tw *tar.Writer) error {
	if f.link != "" {
		return tw.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: f.path[1:], Linkname: f.link, Mode: 0o777, ModTime: epoch})
	}
	header := &tar.Header{Typeflag: tar.TypeReg, Name: f.path[1:], Mode: f.mode, Size: int64(len(f.text)), ModTime: epoch}
	var content io.Reader = strings.NewReader(f.text)
	if f.source != "" {
		file, err := os.Open(f.source)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		info, err := file.Stat()
		if err != nil {
			return err
		}
		header.Size, content = info.Size(), file
	}
	if f.bindsLowPorts {
		header.PAXRecords = map[string]string{"SCHILY.xattr.security.capability": bindCapability}
	}
	if err := tw.WriteHeader(header); err != nil {
		return err
	}
	_, err := io.Copy(tw, content)
	return err
}

// createFile creates the file at path with what write produces.
func createFile(path string, write func(io.Writer) error) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(file, 1<<20)
	return errors.Join(write(buffered), buffered.Flush(), file.Close())
}
