package imagefile

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Hold attaches a loop device to the file at path, prints its name, and execs sleep to keep it open. Loop devices
// belong to no namespace and would outlive a container. So this one is set to detach when its last user closes it.
func Hold(path string) error {
	sleep, err := exec.LookPath("sleep")
	if err != nil {
		return err
	}
	backing, err := unix.Open(path, unix.O_RDWR|unix.O_DIRECT|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("cannot open %s: %w", path, err)
	}
	control, err := unix.Open("/dev/loop-control", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("cannot open /dev/loop-control: %w", err)
	}
	var device string
	// Another process can take the free device first.
	for range 100 {
		if device, err = attach(control, backing); !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("cannot attach a loop device: %w", err)
	}
	fmt.Println(device)
	return syscall.Exec(sleep, []string{"sleep", "infinity"}, nil)
}

// attach configures a free loop device, and leaves it open across exec.
func attach(control, backing int) (string, error) {
	n, err := unix.IoctlRetInt(control, unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return "", err
	}
	device := "/dev/loop" + strconv.Itoa(n)
	fd, err := unix.Open(device, unix.O_RDWR, 0)
	if err != nil {
		return "", fmt.Errorf("%s: %w", device, err)
	}
	config := unix.LoopConfig{Fd: uint32(backing), Size: 512, Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO}}
	if err := unix.IoctlLoopConfigure(fd, &config); err != nil {
		return "", errors.Join(err, unix.Close(fd))
	}
	return device, nil
}

// FindLoop returns the loop device, such as "loop3", whose backing file has that base name, or "". The rest of the
// path cannot be compared, because it is in the server's mount namespace.
func FindLoop(base string) string {
	files, _ := filepath.Glob("/sys/block/loop*/loop/backing_file") // The pattern is valid.
	for _, file := range files {
		if path, err := os.ReadFile(file); err == nil && strings.Contains(string(path), "/"+base) {
			return filepath.Base(filepath.Dir(filepath.Dir(file)))
		}
	}
	return ""
}

// Refresh makes a loop device take its image's present size.
func Refresh(device string) error {
	f, err := os.Open(device)
	if err != nil {
		return err
	}
	defer f.Close()
	// Asking for the status makes the kernel fetch the file's size.
	if _, err := unix.IoctlLoopGetStatus64(int(f.Fd())); err != nil {
		return err
	}
	return unix.IoctlSetInt(int(f.Fd()), unix.LOOP_SET_CAPACITY, 0)
}
