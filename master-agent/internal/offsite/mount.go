package offsite

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sync/singleflight"

	"coven/shared/backup/store"
)

const mountTimeout = 15 * time.Second

// folderCheck makes sure that a folder takes backups off the master's own disks.
type folderCheck struct {
	// A call into a dead network mount never returns, so all callers share one.
	calls singleflight.Group
}

// check refuses a folder that is missing, hangs, or is on the same file system as one of own.
func (c *folderCheck) check(ctx context.Context, folder string, own []string) error {
	select {
	case result := <-c.calls.DoChan(folder, func() (any, error) { return nil, inspectFolder(folder, own) }):
		return result.Err
	case <-time.After(mountTimeout):
		return fmt.Errorf("%s does not answer; check the server that it is mounted from", folder)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func inspectFolder(folder string, own []string) error {
	// Looking inside the folder, and not only at it, starts an automatic mount.
	if !store.IsFolder(folder + "/.") {
		return fmt.Errorf("there is no folder %s; mount it on every master", folder)
	}
	resolved, err := filepath.EvalSymlinks(folder)
	mounts, mountsErr := mountinfo.GetMounts(nil)
	if err := errors.Join(err, mountsErr); err != nil {
		return fmt.Errorf("cannot tell where %s is mounted from: %w", folder, err)
	}
	own = slices.Clone(own)
	for i, path := range own {
		if target, err := filepath.EvalSymlinks(path); err == nil {
			own[i] = target
		}
	}
	return checkMount(resolved, own, mounts)
}

var (
	inMemory = []string{"tmpfs", "ramfs", "devtmpfs"}
	// A type that starts with "fuse." counts as remote too.
	remote = []string{"nfs", "nfs4", "cifs", "smb3", "ceph", "9p", "virtiofs", "lustre", "beegfs", "gpfs", "afs", "gfs2", "ocfs2", "fuse"}
)

// checkMount decides whether a folder is mounted from elsewhere. Its paths have no symbolic links.
func checkMount(folder string, own []string, mounts []*mountinfo.Info) error {
	mount := mountOf(folder, mounts)
	sameDevice := func(path string) bool {
		other := mountOf(path, mounts)
		return other.Major == mount.Major && other.Minor == mount.Minor
	}
	switch {
	case slices.ContainsFunc(own, sameDevice):
		return fmt.Errorf("%s is on this master's own disk, where a backup would be lost with the master; mount it on every master", folder)
	case slices.Contains(inMemory, mount.FSType):
		return fmt.Errorf("%s is in this master's memory; mount it from elsewhere, on every master", folder)
	case mount.FSType == "autofs":
		return fmt.Errorf("the automatic mount of %s has failed; check the server that it is mounted from", folder)
	// Inside a partition such as /srv, a folder that has lost its mount looks like any other.
	case mount.Mountpoint != folder && !slices.Contains(remote, mount.FSType) && !strings.HasPrefix(mount.FSType, "fuse."):
		return fmt.Errorf("%s is no mount point, but a folder on the local disk at %s; mount it, or name the disk's mount point itself", folder, mount.Mountpoint)
	}
	return nil
}

// mountOf returns the mount that holds a path. A later mount hides earlier ones at and below its mount point.
func mountOf(path string, mounts []*mountinfo.Info) mountinfo.Info {
	var holder mountinfo.Info
	for _, m := range mounts {
		holds := strings.HasPrefix(path+"/", strings.TrimSuffix(m.Mountpoint, "/")+"/")
		// The root may be listed after mounts that were moved onto it while the machine booted.
		if holds && (m.Mountpoint != "/" || len(holder.Mountpoint) <= 1) {
			holder = *m
		}
	}
	return holder
}
