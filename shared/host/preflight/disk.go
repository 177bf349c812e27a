package preflight

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/api/resource"
)

// DiskSpace is the free space that a folder needs on its file system.
type DiskSpace struct {
	// Dir need not exist yet.
	Dir string
	// Least is the minimum free space. Growth is how much installing will use, which must not cross the eviction threshold.
	Least, Growth uint64
	// Evict and EvictInodes are the kubelet's thresholds for the file system, such as "10%" or "200Mi". They may be empty.
	Evict, EvictInodes string
	// Copy is the size of what is yet to be copied to CopyDir. It counts if that is on the same file system.
	Copy    uint64
	CopyDir string
}

// Disk checks that dir has that many MiB free.
func Disk(dir string, mib uint64) Check { return DiskSpaces(DiskSpace{Dir: dir, Least: mib << 20}) }

// DiskSpaces checks the free space of each folder, and reports the first that has too little.
func DiskSpaces(spaces ...DiskSpace) Check {
	return Check{Name: "disk", Run: func(context.Context) error {
		for _, r := range spaces {
			if err := r.check(); err != nil {
				return err
			}
		}
		return nil
	}}
}

// volume is the file system that a folder is on, or would be.
type volume struct {
	// dir is the nearest folder that exists.
	dir                            string
	device                         uint64
	size, free, inodes, freeInodes uint64
}

func volumeOf(dir string) (volume, error) {
	var space unix.Statfs_t
	var file unix.Stat_t
	switch err := errors.Join(unix.Statfs(dir, &space), unix.Stat(dir, &file)); {
	case errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir):
		return volumeOf(filepath.Dir(dir))
	case err != nil:
		return volume{}, fmt.Errorf("cannot read the free space of %s: %w", dir, err)
	}
	block := uint64(space.Bsize)
	return volume{dir, file.Dev, space.Blocks * block, space.Bavail * block, space.Files, space.Ffree}, nil
}

func (r DiskSpace) check() error {
	v, err := volumeOf(r.Dir)
	if err != nil {
		return err
	}
	if r.Copy > 0 {
		target, err := volumeOf(r.CopyDir)
		if err != nil {
			return err
		}
		if target.device != v.device {
			r.Copy = 0
		}
	}
	return r.fits(v)
}

func (r DiskSpace) fits(v volume) error {
	least, evicting := r.Copy+r.Least, r.Copy+r.Growth+threshold(r.Evict, v.size)
	switch {
	case v.free < evicting && evicting > least:
		return fmt.Errorf("%s has %d MiB free of %d, and the kubelet evicts pods below %s; make room for at least %d", v.dir, v.free>>20, v.size>>20, r.Evict, evicting>>20+1)
	case v.free < least:
		return fmt.Errorf("%s has %d MiB free; make room for at least %d", v.dir, v.free>>20, least>>20)
	case v.freeInodes < threshold(r.EvictInodes, v.inodes):
		return fmt.Errorf("%s has %d of %d inodes free, and the kubelet evicts pods below %s; delete files there", v.dir, v.freeInodes, v.inodes, r.EvictInodes)
	}
	return nil
}

// threshold reads a threshold as the kubelet does: 100% turns it off. One that
// cannot be read counts as none, since the kubelet says what is wrong with it.
func threshold(text string, total uint64) uint64 {
	if number, relative := strings.CutSuffix(text, "%"); relative {
		percent, _ := strconv.ParseFloat(number, 64)
		if percent <= 0 || percent >= 100 {
			return 0
		}
		return uint64(float64(total) * percent / 100)
	}
	quantity, _ := resource.ParseQuantity(text)
	return uint64(max(quantity.Value(), 0))
}
