package filesystem

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	mount "k8s.io/mount-utils"
	utilexec "k8s.io/utils/exec"

	"coven/shared/host"
	"coven/shared/storage/coven-ceph/internal/volume"
)

func exitCode(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return -1
}

// UUID derives the UUID that the driver formats an image with, so that it can recognise its own interrupted mkfs.
func UUID(imageID string) string {
	d := host.Digest([]byte(imageID))
	return d[:8] + "-" + d[8:12] + "-8" + d[13:16] + "-8" + d[17:20] + "-" + d[20:32]
}

// Inspect returns the signature on a device, which is zero if there is none.
func Inspect(ctx context.Context, device string) (s Signature, err error) {
	out, err := host.Output(host.Command(ctx, "blkid", "--probe", "--output", "export", device))
	switch exitCode(err) {
	case 2:
		// Status 2 means no signature, but blkid also returns it for a device that it cannot read.
		_, err := readStart(device)
		return s, err
	case 8:
		return Signature{Type: "several formats at once"}, nil
	}
	if err != nil {
		return s, err
	}
	s.Type = "an unknown format"
	values := map[string]string{}
	for line := range strings.Lines(out) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		values[name] = value
	}
	if values["TYPE"] != "" {
		s.Type = Type(values["TYPE"])
	} else if values["PTTYPE"] != "" {
		s.Type = "a partition table"
	}
	s.UUID = values["UUID"]
	return s, nil
}

func readStart(device string) ([]byte, error) {
	f, err := os.Open(device)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data := make([]byte, 4096)
	_, err = io.ReadFull(f, data)
	return data, err
}

// Format overwrites whatever the device holds. Only Decide may allow it.
func Format(ctx context.Context, device string, t Type, uuid string) error {
	if t == XFS {
		return host.Run(ctx, "mkfs.xfs", "-q", "-f", "-K", "-m", "uuid="+uuid, device)
	}
	// The type "default" keeps a small volume from getting a layout that grows badly.
	return host.Run(ctx, "mkfs.ext4", "-q", "-F", "-T", "default", "-m", "0", "-U", uuid, "-E", "nodiscard,lazy_journal_init=1", device)
}

// Damaged returns the error for a file system that an operator must repair.
func Damaged(t Type, cause error) error {
	tool := map[Type]string{Ext4: "e2fsck", XFS: "xfs_repair"}[t]
	return volume.Errorf(codes.FailedPrecondition, "its %s file system is damaged (%w), and Coven never formats it or makes repairs that can lose data; take a snapshot and run %s on it", t, cause, tool)
}

// CheckAndGrow prepares an unmounted ext4 for writing: it runs e2fsck, and grows it if this machine cannot do that
// while it is mounted. XFS checks itself as it is mounted.
func CheckAndGrow(ctx context.Context, device string, t Type) error {
	if t != Ext4 {
		return nil
	}
	if err := preen(ctx, device); err != nil || growsOnline() {
		return err
	}
	if short, err := ext4IsShort(device); err != nil || !short {
		return err
	}
	if err := preen(ctx, device, "-f"); err != nil {
		return err
	}
	// resize2fs runs in a systemd unit of its own, so that a restart of the driver does not interrupt it.
	return host.Run(ctx, "systemd-run", "--quiet", "--collect", "--service-type=oneshot", "resize2fs", device)
}

// preen replays the journal, and makes only the repairs that are safe unattended.
func preen(ctx context.Context, device string, flags ...string) error {
	err := host.Run(ctx, "e2fsck", append(flags, "-p", device)...)
	switch code := exitCode(err); {
	case code == 1, code == 2:
		return nil
	case code >= 4:
		return Damaged(Ext4, err)
	}
	return err
}

// growsOnline reports whether the kernel lets this process grow a mounted ext4.
func growsOnline() bool {
	held, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_RESOURCE, 0, 0, 0)
	return err != nil || held == 1
}

// ext4IsShort reports whether the device has room that the file system could use.
func ext4IsShort(device string) (bool, error) {
	start, err := readStart(device)
	if err != nil {
		return false, err
	}
	super := start[1024:]
	field := func(offset int) int64 { return int64(binary.LittleEndian.Uint32(super[offset:])) }
	blocks, blockSize := field(0x150)<<32|field(0x4), int64(1024)<<field(0x18)
	size, err := DeviceSize(device)
	// resize2fs leaves out a last block group that is too small for its own tables, so a few MiB may stay unused.
	return size-blocks*blockSize >= 8*volume.MiB, err
}

// IsShort reports whether a file system must grow once it is mounted, as after a restore to a larger volume.
func IsShort(device string, t Type) (bool, error) {
	if t == Ext4 {
		// Where it cannot grow online, CheckAndGrow has done all that can be done.
		short, err := ext4IsShort(device)
		return short && growsOnline(), err
	}
	super, err := readStart(device)
	if err != nil {
		return false, err
	}
	blockSize, blocks := int64(binary.BigEndian.Uint32(super[4:])), int64(binary.BigEndian.Uint64(super[8:]))
	size, err := DeviceSize(device)
	return size-blocks*blockSize >= 8*volume.MiB, err
}

// DeviceSize is in bytes.
func DeviceSize(device string) (int64, error) {
	f, err := os.Open(device)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	return f.Seek(0, io.SeekEnd)
}

// Grow makes a mounted file system fill its device.
func Grow(ctx context.Context, device, mountPoint string, t Type) error {
	if t == Ext4 && !growsOnline() {
		if short, err := ext4IsShort(device); err != nil || !short {
			return err
		}
		return volume.Errorf(codes.FailedPrecondition, "this machine lacks CAP_SYS_RESOURCE, so ext4 grows only as it is attached; stop its pod and start it again")
	}
	resized, err := mount.NewResizeFs(boundedExec{utilexec.New(), ctx}).Resize(device, mountPoint)
	if err == nil && !resized {
		// mount-utils takes a device that blkid cannot read for one with nothing to resize.
		return fmt.Errorf("its %s file system cannot be read; see dmesg", t)
	}
	return err
}

// boundedExec gives the programs that mount-utils runs a deadline and a clean environment.
type boundedExec struct {
	utilexec.Interface
	ctx context.Context
}

func (e boundedExec) Command(program string, args ...string) utilexec.Cmd {
	cmd := e.CommandContext(e.ctx, program, args...)
	cmd.SetEnv([]string{"PATH=" + host.SearchPath})
	return cmd
}
