package transfer

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"coven/shared/install"
	"coven/shared/payload"
)

// File is a file of this host, and its place on a machine.
type File struct{ From, To string }

// PayloadFiles lists the wanted files of a payload for a copy in dir. It puts the manifest last, so that a copy which has it is whole.
func PayloadFiles(p *payload.Payload, wanted []payload.File, dir string) (files []File) {
	for _, f := range append(wanted, payload.File{Path: payload.ManifestName}) {
		files = append(files, File{p.Path(f.Path), path.Join(dir, f.Path)})
	}
	return files
}

// Upload copies files to the machine, which needs only tar for that.
func (m Machine) Upload(ctx context.Context, files []File) error {
	return m.send(ctx, files, func(r io.Reader, _ int64) io.Reader { return r }, 0)
}

func (m Machine) send(ctx context.Context, files []File, show install.Meter, size int64) error {
	r, w := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := pack(w, files)
		w.CloseWithError(err)
		packed <- err
	}()
	_, err := m.Run(ctx, show(r, size), "tar", "--extract", "--directory=/", "--no-same-owner", "--touch")
	r.CloseWithError(io.ErrClosedPipe)
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, io.ErrClosedPipe) {
		err = packErr
	}
	if err != nil {
		return fmt.Errorf("cannot copy files to machine %s: %w", m.ID, err)
	}
	return nil
}

func pack(w io.Writer, files []File) error {
	buffered := bufio.NewWriterSize(w, 1<<20)
	archive := tar.NewWriter(buffered)
	for _, f := range files {
		if err := packOne(archive, f); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), buffered.Flush())
}

func packOne(archive *tar.Writer, f File) error {
	source, err := os.Open(f.From)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: strings.TrimPrefix(f.To, "/"), Size: info.Size(), Mode: 0o644}
	if info.Mode()&0o100 != 0 {
		header.Mode = 0o755
	}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.Copy(archive, source)
	return err
}
