package transfer

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"coven/cli/progress"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/install"
	"coven/shared/ledger"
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

var (
	//go:embed lacks.sh
	lacksScript string
	//go:embed store.sh
	storeScript string
)

// CopyPayload makes dir a copy of a role's part of a payload. The manifest
// comes last, so a copy that has it is whole.
func (m Machine) CopyPayload(ctx context.Context, p *payload.Payload, role catalog.Role, dir string, show install.Meter) error {
	wanted := p.ForRole(role)
	if !m.CheapCopies {
		var list bytes.Buffer
		for _, f := range wanted {
			fmt.Fprintln(&list, f.SHA256, f.Path)
		}
		out, err := m.Run(ctx, &list, "sh", "-c", lacksScript, dir, host.PayloadsDir)
		if err != nil {
			return fmt.Errorf("cannot tell what machine %s lacks: %w", m.ID, err)
		}
		lacking := strings.Split(string(out), "\n")
		wanted = slices.DeleteFunc(wanted, func(f payload.File) bool { return !slices.Contains(lacking, f.Path) })
	}
	var size int64
	for _, f := range wanted {
		size += f.Size
	}
	return m.send(ctx, PayloadFiles(p, wanted, dir), show, size)
}

// AddPayload gives a running node another payload, unless it has that one. It copies to a
// folder beside the payload's place and then renames it, so the agent never sees a partial copy.
func (m Machine) AddPayload(ctx context.Context, g ledger.Grant, p *payload.Payload, progress progress.Reporter) error {
	dir := host.PayloadDir(p.ID)
	if _, err := m.Run(ctx, nil, "test", "-f", path.Join(dir, payload.ManifestName)); err == nil {
		return nil
	}
	progress.Set(string(g.Unit), "copying Kubernetes "+p.Kubernetes)
	// A copy that was cut short goes on from what is there.
	partial := path.Join(host.Root, ".incoming-"+p.ID)
	if _, err := m.Run(ctx, nil, "rm", "-rf", dir); err != nil {
		return fmt.Errorf("cannot prepare %s: %w", g.Unit, err)
	}
	if err := m.CopyPayload(ctx, p, g.Role, partial, m.Meter(progress, g.Unit)); err != nil {
		return err
	}
	if _, err := m.Run(ctx, nil, "sh", "-c", storeScript, partial, dir); err != nil {
		return fmt.Errorf("cannot store the payload on %s: %w", g.Unit, err)
	}
	progress.Set(string(g.Unit), "has Kubernetes "+p.Kubernetes)
	return nil
}
