package vm

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"time"

	"coven/cli/coven-provider-qemu/internal/image"
	"coven/cli/coven-provider-qemu/internal/tool"
	"coven/shared/host"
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
