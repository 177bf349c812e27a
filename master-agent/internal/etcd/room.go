package etcd

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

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

// Sparing writes data of unknown size, and fails before the disk is nearly full.
func Sparing(f *os.File) io.Writer { return sparing{f} }

type sparing struct{ f *os.File }

func (s sparing) Write(data []byte) (int, error) {
	if err := checkRoom(filepath.Dir(s.f.Name()), int64(len(data))); err != nil {
		return 0, err
	}
	return s.f.Write(data)
}
