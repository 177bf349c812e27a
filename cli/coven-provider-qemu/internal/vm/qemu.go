package vm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"coven/cli/coven-provider-qemu/internal/image"
	"coven/cli/coven-provider-qemu/internal/tool"
	"coven/shared/host"
	"coven/shared/waiting"
)

const (
	probeTimeout = 20 * time.Second
	// tapFD follows the standard streams and the power file.
	tapFD = 4
)

// board is what differs between architectures.
var board = map[string]struct{ machine, console, emulatedCPU string }{
	// Go's cryptography is far faster with all instructions. Left out are a level
	// of paging, nesting, and the claims that have memory copied byte by byte.
	"amd64": {"q35,hpet=off", "ttyS0", "max,la57=off,svm=off,erms=off,fsrm=off"},
	"arm64": {"virt,gic-version=max", "ttyAMA0", "cortex-a72"},
}[runtime.GOARCH]

// engine is what runs the VM's processor.
type engine struct{ name, accel, cpu, kernelArgs string }

var (
	kvm = engine{"KVM", "kvm", "host", ""}
	// The emulator does not speculate, and its timers look broken on a busy host.
	// Clearing a page that once held code is very slow there.
	emulation = engine{"emulation", "tcg,thread=multi", board.emulatedCPU, " mitigations=off no_timer_check tsc=reliable cryptomgr.notests init_on_alloc=0"}
)

func (e engine) args(m machine, kernelArgs string) []string {
	return []string{
		"-nodefaults", "-no-user-config", "-display", "none", "-machine", board.machine, "-accel", e.accel, "-cpu", e.cpu,
		"-kernel", m.imageFile(image.Kernel), "-initrd", m.imageFile(image.Initrd),
		"-append", "console=" + board.console + e.kernelArgs + " " + kernelArgs,
	}
}

var virtualisationFlag = regexp.MustCompile(`\b(vmx|svm)\b`)

// chooseEngine takes KVM only if it boots the VM's kernel. /dev/kvm is also
// there on hosts whose own hypervisor does not let it work.
func chooseEngine(ctx context.Context, dir string, m machine) engine {
	if runtime.GOARCH == "amd64" && !virtualisationFlag.Match(host.Content("/proc/cpuinfo")) {
		return emulation
	}
	device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil || device.Close() != nil || !kvm.boots(ctx, dir, m) {
		return emulation
	}
	return kvm
}

// boots reports whether the kernel gets as far as a program, which powers off.
func (e engine) boots(ctx context.Context, dir string, m machine) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	args := e.args(m, "quiet panic=-1 rdinit=/bin/busybox -- poweroff -f")
	cmd := host.Command(ctx, tool.QEMU.Name, append(args, "-m", fmt.Sprint(minMemMiB), "-no-reboot", "-serial", "stdio")...)
	cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	console, err := host.Output(cmd)
	return err == nil && strings.Contains(console, "Power down")
}

// arguments has QEMU detach, once it has all that the VM needs.
func arguments(m machine, e engine, group netip.AddrPort) []string {
	uplink := fmt.Sprintf("user,id=uplink,ipv6=off,hostfwd=tcp:%s:%d-:22", loopback, m.SSHPort)
	if m.Offline {
		uplink += ",restrict=on"
	}
	model := fmt.Sprintf("socket,id=model,mcast=%s,localaddr=%s", group, loopback)
	if m.Bridge != "" {
		model = fmt.Sprint("tap,id=model,fd=", tapFD)
	}
	return append(e.args(m, "root=/dev/vda rw net.ifnames=0 panic=10 loglevel=5"),
		"-daemonize", "-pidfile", pidFile, "-smp", fmt.Sprint(m.Cores), "-m", fmt.Sprint(m.MemMiB),
		"-chardev", "file,id=console,append=on,path="+consoleFile, "-serial", "chardev:console",
		"-drive", "if=none,id=disk,format=qcow2,discard=unmap,file="+diskFile, "-device", "virtio-blk-pci,drive=disk",
		"-drive", "if=none,id=seed,format=raw,readonly=on,file="+seedFile, "-device", "virtio-blk-pci,drive=seed",
		"-netdev", uplink, "-device", "virtio-net-pci,romfile=,netdev=uplink,mac="+uplinkMAC,
		"-netdev", model, "-device", "virtio-net-pci,romfile=,netdev=model,mac="+m.mac(),
		"-device", "virtio-rng-pci",
	)
}

const powerOffTimeout = time.Minute

// takePower locks a VM's power file, or returns nil if the VM is on. QEMU
// inherits the lock, so it is held from before QEMU starts until it has ended.
func takePower(dir string) (*os.File, error) { return host.TryLock(filepath.Join(dir, powerFile)) }

func (f Fleet) powerOn(ctx context.Context, m machine) error {
	dir := f.dir(m.ID)
	power, err := takePower(dir)
	if power == nil {
		return err
	}
	inherited := []*os.File{power}
	defer func() {
		for _, file := range inherited {
			_ = file.Close() // QEMU has its own copies.
		}
	}()
	if err := checkPort(m.SSHPort); err != nil {
		return fmt.Errorf("its SSH port is taken: %w; end the program that listens there", err)
	}
	if m.Bridge != "" {
		tap, err := openTap(m)
		if err != nil {
			return err
		}
		inherited = append(inherited, tap)
	}
	e := chooseEngine(ctx, dir, m)
	f.progress(fmt.Sprintf("booting machine %s under %s: cores=%d mem=%dM root-disk=%dM", m.ID, e.name, m.Cores, m.MemMiB, m.DiskMiB))

	// A pipe would tie the VM to this command.
	log, err := os.Create(filepath.Join(dir, logFile))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := host.Command(ctx, tool.QEMU.Name, arguments(m, e, f.group())...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = dir, log, log, inherited
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s failed (%w): %s", tool.QEMU.Name, err, host.LastLines(string(host.Content(log.Name())), 3))
	}
	return nil
}

// powerOff kills the QEMU of the VM in dir, if it has one, and waits for its end.
func powerOff(ctx context.Context, dir string) error {
	ctx, cancel := context.WithTimeout(ctx, powerOffTimeout)
	defer cancel()
	for {
		switch power, err := takePower(dir); {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil:
			return err
		case power != nil:
			return power.Close()
		}
		// A QEMU that is only starting has no such file yet.
		if err := killHolder(filepath.Join(dir, pidFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if !waiting.Sleep(ctx, tool.Poll) {
			return fmt.Errorf("its QEMU has not ended: %w; end the process that holds %s", ctx.Err(), filepath.Join(dir, powerFile))
		}
	}
}

// killHolder kills the process that has locked a PID file, as QEMU does. The
// number written in the file may be another's by now, so it is never read.
func killHolder(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	pid, err := holder(f)
	if err != nil || pid <= 0 {
		return err
	}
	// The handle is taken before the second look, so it cannot refer to a successor.
	process, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	defer func() { _ = process.Release() }()
	if again, err := holder(f); err != nil || again != pid {
		return err
	}
	if err := process.Kill(); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

func holder(f *os.File) (int, error) {
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(f.Fd(), unix.F_GETLK, &lock); err != nil || lock.Type == unix.F_UNLCK {
		return 0, err
	}
	return int(lock.Pid), nil
}
