package attach

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"coven/shared/host"
	"coven/shared/storage"
	"coven/shared/storage/coven-ceph/internal/mounts"
	"coven/shared/storage/coven-ceph/internal/volume"
)

// Monitors are addresses with ports. The kernel resolves no names.
type Monitors struct {
	Addresses []string
	// V2 is set if they speak Ceph's second protocol, which takes Linux 5.11.
	V2 bool
}

// ClientFor chooses the kernel's client for a kind of volume if the machine can use it.
// It waits for the module to load for as long as timeout.
func ClientFor(ctx context.Context, kind storage.Kind, timeout time.Duration) storage.Client {
	module, usable := "rbd", kernelBus.usable
	if kind == storage.CephFS {
		module, usable = "ceph", func() bool { return slices.Contains(strings.Fields(readLine("/proc/filesystems")), "ceph") }
	}
	if !usable() && !host.InContainer() {
		// Killing modprobe would fail the load for all who wait on it.
		loaded := make(chan error, 1)
		go func() { loaded <- host.Command(context.WithoutCancel(ctx), "modprobe", module).Run() }()
		loading, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		select {
		case <-loaded:
			// modprobe fails at once on a kernel without the module. FUSE is the fallback for that.
		case <-loading.Done():
			return storage.Kernel
		}
	}
	if usable() {
		return storage.Kernel
	}
	return storage.FUSE
}

// clientOptions give each volume a client of its own, so that evicting one
// leaves the others alone.
func clientOptions(m Monitors, user storage.Credential) []string {
	options := []string{"name=" + user.User, "secret=" + user.Key, "noshare"}
	if m.V2 {
		options = append(options, "ms_mode=prefer-crc")
	}
	return options
}

// bus is the kernel's interface to RBD in sysfs.
type bus string

const (
	kernelBus bus = "/sys/bus/rbd"
	// lockOptions keep the lock until the image is unmapped. They also tell the
	// driver's mappings from an administrator's.
	lockOptions = "exclusive,lock_timeout=23"
)

// control returns the path of the control file "add" or "remove". Its name depends on the module's single_major option.
func (b bus) control(name string) string {
	if path := filepath.Join(string(b), name+"_single_major"); host.Exists(path) {
		return path
	}
	return filepath.Join(string(b), name)
}

// usable is false in a container whose sysfs is read-only.
func (b bus) usable() bool { return unix.Access(b.control("add"), unix.W_OK) == nil }

func (b bus) write(control, line string) error {
	fd, err := unix.Open(b.control(control), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	// Each write is one request to the kernel. os.File would retry an interrupted write, and so repeat the request.
	_, err = unix.Write(fd, []byte(line))
	return errors.Join(err, unix.Close(fd))
}

func (b bus) attribute(id, name string) string { return readLine(string(b), "devices", id, name) }

// find returns the device number of the driver's mapping of an image, or "" if it is not mapped.
func (b bus) find(h volume.Handle) string {
	// There is no folder until the module is loaded.
	entries, _ := os.ReadDir(filepath.Join(string(b), "devices"))
	for _, entry := range entries {
		id := entry.Name()
		if b.attribute(id, "pool") == h.Store && b.attribute(id, "name") == h.Name && strings.Contains(b.attribute(id, "config_info"), lockOptions) {
			return id
		}
	}
	return ""
}

// add maps an image, and returns the Ceph client name that owns its lock.
func (b bus) add(m Monitors, user storage.Credential, h volume.Handle) (string, error) {
	options := strings.Join(append(clientOptions(m, user), lockOptions), ",")
	err := b.write("add", strings.Join([]string{strings.Join(m.Addresses, ","), options, h.Store, h.Name, "-"}, " "))
	switch {
	case errors.Is(err, unix.EROFS), errors.Is(err, unix.EBUSY):
		return "", volume.Errorf(codes.FailedPrecondition, "it is in use on another node; stop its pods there")
	case errors.Is(err, unix.ENXIO):
		return "", volume.Errorf(codes.FailedPrecondition, `it has features that the kernel lacks; see dmesg, and use "rbd feature disable"`)
	case err != nil:
		return "", fmt.Errorf("the kernel does not map it: %w; see dmesg", err)
	}
	// The kernel writes "client4151" where Ceph writes "client.4151".
	return "client." + strings.TrimPrefix(b.attribute(b.find(h), "client_id"), "client"), nil
}

// remove unmaps an image. With force it does so though the device is open, but
// it still waits for the requests that Ceph has not answered.
func (b bus) remove(h volume.Handle, force bool) error {
	line := b.find(h)
	if line == "" {
		return nil
	}
	if force {
		line += " force"
	}
	if err := b.write("remove", line); err != nil && !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

// unmap removes the mapping, and retries while it is busy: udev opens a device for a moment after each change, and
// an earlier removal may still be under way.
func (b bus) unmap(ctx context.Context, h volume.Handle, force bool) error {
	return poll(ctx, func() (bool, error) {
		err := b.remove(h, force)
		if errors.Is(err, unix.EBUSY) || errors.Is(err, unix.EINPROGRESS) {
			return false, nil
		}
		return b.find(h) == "", err
	})
}

// folderMount is the source and the data for mounting CephFS. The old form of the
// source works on every kernel.
func folderMount(m Monitors, user storage.Credential, h volume.Handle, options mounts.Options) (source, data string) {
	all := slices.Concat(options.Data, clientOptions(m, user), []string{"mds_namespace=" + h.Store})
	return strings.Join(m.Addresses, ",") + ":" + h.Path(), strings.Join(all, ",")
}
