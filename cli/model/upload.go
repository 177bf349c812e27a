package model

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

// file is a file of this host, and its place on a machine.
type file struct{ from, to string }

// payloadFiles puts the manifest last, so that a copy which has it is whole.
func payloadFiles(p *payload.Payload, wanted []payload.File, dir string) (files []file) {
	for _, f := range append(wanted, payload.File{Path: payload.ManifestName}) {
		files = append(files, file{p.Path(f.Path), path.Join(dir, f.Path)})
	}
	return files
}

// upload needs only tar on the machine.
func (m *Model) upload(ctx context.Context, machine string, files []file) error {
	return m.send(ctx, machine, files, unmetered, 0)
}

func (m *Model) send(ctx context.Context, machine string, files []file, show install.Meter, size int64) error {
	r, w := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := pack(w, files)
		w.CloseWithError(err)
		packed <- err
	}()
	_, err := m.output(ctx, machine, show(r, size), "tar", "--extract", "--directory=/", "--no-same-owner", "--touch")
	r.CloseWithError(io.ErrClosedPipe)
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, io.ErrClosedPipe) {
		err = packErr
	}
	if err != nil {
		return fmt.Errorf("cannot copy files to machine %s: %w", machine, err)
	}
	return nil
}

func pack(w io.Writer, files []file) error {
	buffered := bufio.NewWriterSize(w, 1<<20)
	archive := tar.NewWriter(buffered)
	for _, f := range files {
		if err := packOne(archive, f); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), buffered.Flush())
}

func packOne(archive *tar.Writer, f file) error {
	source, err := os.Open(f.from)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: strings.TrimPrefix(f.to, "/"), Size: info.Size(), Mode: 0o644}
	if info.Mode()&0o100 != 0 {
		header.Mode = 0o755
	}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.Copy(archive, source)
	return err
}
