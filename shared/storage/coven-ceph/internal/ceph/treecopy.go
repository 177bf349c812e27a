//go:build ceph

package ceph

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/ceph/go-ceph/cephfs"
	"golang.org/x/sync/errgroup"
)

const (
	// copyChunk is the size of CephFS's objects.
	copyChunk   = 4 << 20
	filesAtOnce = 8
)

// treeCopy copies a snapshot of a folder, with owners, modes, times, extended attributes, holes and hard links.
// It follows no symbolic link, and a snapshot cannot change, so it never reads outside the volume.
type treeCopy struct {
	from, to *cephfs.MountInfo
	// linked has the first copy of each inode that has several names.
	linked map[cephfs.Inode]string
}

func newTreeCopy(from, to tree) treeCopy {
	return treeCopy{from.mount, to.mount, map[cephfs.Inode]string{}}
}

func (c treeCopy) stat(name string) (*cephfs.CephStatx, error) {
	return c.from.Statx(name, cephfs.StatxBasicStats, cephfs.AtSymlinkNofollow)
}

// folder copies a folder's content and attributes to a folder that exists.
func (c treeCopy) folder(ctx context.Context, from, to string) error {
	files, filesCtx := errgroup.WithContext(ctx)
	files.SetLimit(filesAtOnce)
	folders, err := c.entries(filesCtx, from, to, files)
	if err := cmp.Or(files.Wait(), err); err != nil {
		return err
	}
	for _, name := range folders {
		if err := c.to.MakeDir(path.Join(to, name), 0o700); err != nil {
			return err
		}
		if err := c.folder(ctx, path.Join(from, name), path.Join(to, name)); err != nil {
			return err
		}
	}
	stat, err := c.stat(from)
	if err != nil {
		return err
	}
	return c.attributes(from, to, stat)
}

// entries starts to copy all that a folder holds but its folders, whose names it returns.
func (c treeCopy) entries(ctx context.Context, from, to string, files *errgroup.Group) (folders []string, err error) {
	dir, err := c.from.OpenDir(from)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	for ctx.Err() == nil {
		entry, err := dir.ReadDir()
		if err != nil || entry == nil {
			return folders, err
		}
		name := entry.Name()
		if name == "." || name == ".." {
			continue
		}
		source, target := path.Join(from, name), path.Join(to, name)
		stat, err := c.stat(source)
		switch {
		case err != nil:
		case stat.Mode&syscall.S_IFMT == syscall.S_IFDIR:
			folders = append(folders, name)
		case stat.Nlink <= 1:
			files.Go(func() error { return c.entry(ctx, source, target, stat) })
		case c.linked[stat.Inode] != "":
			err = c.to.Link(c.linked[stat.Inode], target)
		default:
			c.linked[stat.Inode] = target
			err = c.entry(ctx, source, target, stat)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, ctx.Err()
}

// entry copies anything but a folder.
func (c treeCopy) entry(ctx context.Context, from, to string, stat *cephfs.CephStatx) (err error) {
	switch kind := stat.Mode & syscall.S_IFMT; {
	case kind == syscall.S_IFREG:
		err = c.file(ctx, from, to, int64(stat.Size))
	case kind == syscall.S_IFLNK:
		var destination string
		if destination, err = c.from.Readlink(from); err == nil {
			err = c.to.Symlink(destination, to)
		}
	case stat.Rdev > math.MaxUint16:
		slog.Warn("a copy leaves out a device whose number go-ceph cannot write", "path", from)
		return nil
	default:
		err = c.to.Mknod(to, stat.Mode, uint16(stat.Rdev))
	}
	if err == nil {
		err = c.attributes(from, to, stat)
	}
	if err != nil {
		return fmt.Errorf("copying %q: %w", from, err)
	}
	return nil
}

func (c treeCopy) file(ctx context.Context, from, to string, size int64) (err error) {
	source, err := c.from.Open(from, os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := c.to.Open(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, target.Close()) }()
	buffer, written := make([]byte, min(size, copyChunk)), int64(0)
	for offset := int64(0); offset < size; offset += copyChunk {
		chunk := buffer[:min(size-offset, copyChunk)]
		if _, err := io.ReadFull(io.NewSectionReader(source, offset, int64(len(chunk))), chunk); err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		if bytes.Count(chunk, []byte{0}) == len(chunk) {
			continue
		}
		if n, err := target.WriteAt(chunk, offset); err != nil || n < len(chunk) {
			return cmp.Or(err, io.ErrShortWrite)
		}
		written = offset + int64(len(chunk))
	}
	if written < size {
		return target.Truncate(size)
	}
	return nil
}

// attributes sets the owner first, since that clears the set-ID bits and a file's capabilities.
func (c treeCopy) attributes(from, to string, stat *cephfs.CephStatx) error {
	if err := c.to.Lchown(to, stat.Uid, stat.Gid); err != nil {
		return err
	}
	if err := c.extendedAttributes(from, to); err != nil {
		return err
	}
	kind := stat.Mode & syscall.S_IFMT
	if kind == syscall.S_IFLNK {
		return nil
	}
	if err := c.to.Chmod(to, uint32(stat.Mode&^syscall.S_IFMT)); err != nil || kind != syscall.S_IFREG && kind != syscall.S_IFDIR {
		return err
	}
	opened, err := c.to.Open(to, os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(opened.Futimens([]cephfs.Timespec{stat.Atime, stat.Mtime}), opened.Close())
}

func (c treeCopy) extendedAttributes(from, to string) error {
	names, err := c.from.LlistXattr(from)
	if err != nil {
		return err
	}
	for _, name := range names {
		// Ceph's own attributes, such as the quota, describe the place and not the data.
		if strings.HasPrefix(name, "ceph.") {
			continue
		}
		value, err := c.from.LgetXattr(from, name)
		if err == nil {
			err = c.to.LsetXattr(to, name, value, cephfs.XattrDefault)
		}
		if err != nil {
			return fmt.Errorf("the attribute %q: %w", name, err)
		}
	}
	return nil
}
