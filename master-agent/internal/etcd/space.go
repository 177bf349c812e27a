package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sys/unix"

	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/spec"
)

const (
	databaseFile = memberDir + "/snap/db"
	probeKey     = "/coven/write-check"
)

// Room is how far below its quota a database must be to count as having room.
// With less, it would be full again at once.
func Room(quota int64) int64 { return min(quota/10, 128<<20) }

// Fits reports whether a database of that size has room under a quota.
func Fits(size, quota int64) bool { return size <= quota-Room(quota) }

// Size words a size or a quota, to two digits.
func Size(bytes int64) string {
	if bytes == spec.NoQuota {
		return "unlimited"
	}
	return humanize.IBytes(uint64(bytes))
}

// DatabaseBytes is the size of the machine's database file, or zero if there is none.
func DatabaseBytes() int64 {
	info, err := os.Stat(databaseFile)
	if err != nil {
		return 0
	}
	return info.Size()
}

// CheckWrite makes a small write, as Kubernetes would.
func (c *Client) CheckWrite(ctx context.Context) error {
	_, err := call(ctx, func(ctx context.Context) (*clientv3.PutResponse, error) { return c.v3.Put(ctx, probeKey, "") })
	return err
}

// CheckCommit sends the request that would commit a ledger, with a
// condition that never holds. It fails if etcd's limits leave no way to change the model.
func (c *Client) CheckCommit(ctx context.Context, signed ledger.Signed) error {
	_, err := call(ctx, c.ledgerSwap(-1, signed))
	return err
}

// Compact drops every value that was replaced or deleted up to a revision, on all
// members. It returns when this member has done so.
func (c *Client) Compact(ctx context.Context, revision int64) error {
	if _, err := c.v3.Compact(ctx, revision, clientv3.WithCompactPhysical()); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return fmt.Errorf("cannot compact etcd's history: %w", err)
	}
	return nil
}

// Defragment has the machine's own member copy the data that it uses into a new
// file. The member answers no call meanwhile.
func (c *Client) Defragment(ctx context.Context, inUse int64) error {
	err := checkRoom(memberDir, inUse)
	if err == nil {
		_, err = c.maintenance().Defragment(ctx, "")
	}
	if err != nil {
		return fmt.Errorf("cannot defragment etcd: %w", err)
	}
	return nil
}

// Defragmenting reports whether the machine's member is writing such a new file now.
func (Folder) Defragmenting() bool {
	return slices.ContainsFunc(host.Glob(databaseFile+".tmp.*"), func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && time.Since(info.ModTime()) < time.Minute
	})
}

// spareBytes is what a copy of the data must leave free, since etcd may share its disk.
const spareBytes = 512 << 20

func checkRoom(dir string, size int64) error {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return fmt.Errorf("cannot measure the disk of %s: %w", dir, err)
	}
	if free := int64(fs.Bavail) * fs.Bsize; free < size+spareBytes {
		return fmt.Errorf("%s has %d MiB free and needs %d; make room", dir, free>>20, (size+spareBytes)>>20)
	}
	return nil
}

// CheckRoomFor refuses a folder that a copy of the file would leave nearly full.
func CheckRoomFor(file, dir string) error {
	info, err := os.Stat(file)
	if err != nil {
		return err
	}
	return checkRoom(dir, info.Size())
}

// WithSpaceCheck writes data of unknown size, and fails before the disk is nearly full.
func WithSpaceCheck(f *os.File) io.Writer { return spaceChecker{f} }

type spaceChecker struct{ f *os.File }

func (s spaceChecker) Write(data []byte) (int, error) {
	if err := checkRoom(filepath.Dir(s.f.Name()), int64(len(data))); err != nil {
		return 0, err
	}
	return s.f.Write(data)
}
