package local

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"
)

const (
	// repositoryFormat changes when writeRepository's result does.
	repositoryFormat = "uncompressed"
	repositoryIndex  = "Packages"
)

// writeRepository fills dir with the packages and their index. They are stored
// without compression, which every machine would otherwise have to undo.
func writeRepository(ctx context.Context, dir string, debs []string) error {
	stanzas := make([]string, len(debs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.NumCPU())
	for i, deb := range debs {
		group.Go(func() (err error) {
			stanzas[i], err = repack(ctx, deb, dir)
			return wrap("repack "+filepath.Base(deb), err)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return writeDurably(filepath.Join(dir, repositoryIndex), func(f *os.File) error {
		_, err := f.WriteString(strings.Join(stanzas, "\n"))
		return err
	})
}

// repack writes a package into dir, and returns its entry for the index.
func repack(ctx context.Context, deb, dir string) (stanza string, err error) {
	fields, err := output(command(ctx, "dpkg-deb", "--field", deb))
	if err != nil {
		return "", err
	}
	// apt writes a version's colon as %3a, and would read that as a URL's escape.
	name := strings.ReplaceAll(filepath.Base(deb), "%", "_")
	err = writeDurably(filepath.Join(dir, name), func(f *os.File) error {
		if _, err := f.WriteString("!<arch>\n" + memberHeader("debian-binary", 4) + "2.0\n"); err != nil {
			return err
		}
		if err := errors.Join(addMember(ctx, f, "control.tar", "--ctrl-tarfile", deb), addMember(ctx, f, "data.tar", "--fsys-tarfile", deb)); err != nil {
			return err
		}
		sum := sha256.New()
		size, err := io.Copy(sum, io.NewSectionReader(f, 0, 1<<62))
		stanza = fmt.Sprintf("%s\nFilename: ./%s\nSize: %d\nSHA256: %x\n", strings.TrimSpace(fields), name, size, sum.Sum(nil))
		return err
	})
	return stanza, err
}

// memberHeader opens a member of an ar archive: name, time, owner, group, mode and size.
func memberHeader(name string, size int64) string {
	return fmt.Sprintf("%-16s%-12d%-6d%-6d%-8s%-10d`\n", name, 0, 0, 0, "100644", size)
}

// addMember appends one of deb's tar archives. Its size is even, so ar needs no padding.
func addMember(ctx context.Context, f *os.File, name, flag, deb string) error {
	header := int64(len(memberHeader(name, 0)))
	start, err := f.Seek(header, io.SeekEnd)
	if err != nil {
		return err
	}
	var complaints strings.Builder
	cmd := command(ctx, "dpkg-deb", flag, deb)
	cmd.Stdout, cmd.Stderr = f, &complaints
	if err := run(cmd); err != nil {
		return failure("dpkg-deb", err, complaints.String())
	}
	end, err := f.Seek(0, io.SeekEnd)
	if err == nil {
		_, err = f.WriteAt([]byte(memberHeader(name, end-start)), start-header)
	}
	return err
}

// writeDurably makes a file that all can read, and that outlasts a power cut.
func writeDurably(path string, fill func(*os.File) error) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(fill(f), f.Chmod(0o644), f.Sync(), f.Close())
}
