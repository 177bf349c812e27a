package local

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// loop is an attached loop device. It is held open, so that it stays attached
// to the same file until the decision about it is made.
type loop struct {
	file          *os.File
	device, inode uint64
}

// detachLoops frees the loop devices attached to a machine's files. They belong
// to no namespace and outlive the machine. One in use is freed with its last
// user. The paths in sysfs are as the machine saw them, so files are matched by
// device and inode.
func (h host) detachLoops(mc machine) error {
	loops := attachedLoops()
	if len(loops) == 0 {
		return nil
	}
	private := privateDevices(mc.Init)
	inodes := diskInodes(h.store.disk(mc.ID), mc.RootDevice, loops)
	var errs []error
	for _, l := range loops {
		if slices.Contains(private, l.device) || slices.Contains(inodes, [2]uint64{l.device, l.inode}) {
			if err := unix.IoctlSetInt(int(l.file.Fd()), unix.LOOP_CLR_FD, 0); !errors.Is(err, unix.ENXIO) {
				errs = append(errs, wrap("detach "+l.file.Name(), err))
			}
		}
		closeQuietly(l.file)
	}
	return errors.Join(errs...)
}

// attachedLoops leaves out devices that free themselves, such as the host's snaps.
func attachedLoops() []loop {
	flags, _ := filepath.Glob("/sys/block/loop*/loop/autoclear") // The pattern is valid.
	var loops []loop
	for _, flag := range flags {
		if value, err := os.ReadFile(flag); err != nil || strings.TrimSpace(string(value)) != "0" {
			continue
		}
		if l, ok := openLoop("/dev/" + filepath.Base(filepath.Dir(filepath.Dir(flag)))); ok {
			loops = append(loops, l)
		}
	}
	return loops
}

// openLoop gives up on a device whose file is on a FUSE mount that hangs. The
// query cannot be cancelled, and ends when that mount's server does.
func openLoop(path string) (loop, bool) {
	found, abandoned := make(chan loop), make(chan struct{})
	defer close(abandoned)
	go func() {
		defer close(found)
		f, err := os.Open(path)
		if err != nil {
			return
		}
		if info, err := unix.IoctlLoopGetStatus64(int(f.Fd())); err == nil {
			select {
			case found <- loop{f, info.Device, info.Inode}:
				return
			case <-abandoned:
			}
		}
		closeQuietly(f)
	}()
	select {
	case l, ok := <-found:
		return l, ok
	case <-time.After(2 * time.Second):
		return loop{}, false
	}
}

// privateDevices lists the file systems that only a running machine has: its
// root, and its tmpfs and FUSE mounts.
func privateDevices(first process) []uint64 {
	f, err := os.Open(first.path("mountinfo"))
	if err != nil {
		return nil
	}
	defer closeQuietly(f)
	inside, insideErr := mountinfo.GetMountsFromReader(f, nil)
	outside, outsideErr := mountinfo.GetMounts(nil)
	if insideErr != nil || outsideErr != nil || !first.alive() {
		return nil
	}
	var devices []uint64
	for _, mnt := range inside {
		if !slices.ContainsFunc(outside, func(o *mountinfo.Info) bool { return o.Major == mnt.Major && o.Minor == mnt.Minor }) {
			devices = append(devices, unix.Mkdev(uint32(mnt.Major), uint32(mnt.Minor)))
		}
	}
	return devices
}

// diskInodes returns the device and inode of each file on disk that may back
// one of loops, both as the host sees it and through the machine's overlay.
func diskInodes(disk string, rootDevice uint64, loops []loop) [][2]uint64 {
	var found [][2]uint64
	// A running machine's files come and go, so errors are passed over.
	_ = filepath.WalkDir(disk, func(path string, entry fs.DirEntry, err error) error {
		var st syscall.Stat_t
		present := err == nil && entry.Type().IsRegular() && syscall.Lstat(path, &st) == nil
		if present && slices.ContainsFunc(loops, func(l loop) bool { return l.inode == st.Ino }) {
			found = append(found, [2]uint64{st.Dev, st.Ino}, [2]uint64{rootDevice, st.Ino})
		}
		return nil
	})
	return found
}
