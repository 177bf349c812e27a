package local

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

const (
	modulesDir = "/lib/modules"
	// loopDevices is how many nodes a machine gets. No udev runs there to add
	// more, and the host's snaps may hold dozens.
	loopDevices = 256
	// favouredShares is four times what other machines have.
	favouredShares = 4096
)

// capabilityNames is in the kernel's order.
var capabilityNames = strings.Fields(`
	CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE
	NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO SYS_CHROOT SYS_PTRACE
	SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE
	AUDIT_CONTROL SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF
	CHECKPOINT_RESTORE`)

// boundingCapabilities lists the bounding set, less the power to set the host's
// clock and to load modules into its kernel.
func boundingCapabilities() []string {
	var held []string
	for number, name := range capabilityNames {
		if number == unix.CAP_SYS_TIME || number == unix.CAP_SYS_MODULE {
			continue
		}
		if has, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, uintptr(number), 0, 0, 0); err == nil && has == 1 {
			held = append(held, "CAP_"+name)
		}
	}
	return held
}

func rootProcess(args, capabilities []string, env ...string) *specs.Process {
	return &specs.Process{
		Args: args,
		Cwd:  "/",
		Env:  append([]string{"PATH=/opt/coven/bin:" + systemPath}, env...),
		Capabilities: &specs.LinuxCapabilities{
			Bounding: capabilities, Effective: capabilities, Permitted: capabilities,
		},
	}
}

// containerSpec describes a machine to runc. What runc refuses to mount under
// /proc is left to protectHost.
func containerSpec(m model, mc machine, disk string, capabilities []string, hostModules bool) specs.Spec {
	spec := specs.Spec{
		Version:  specs.Version,
		Hostname: mc.Hostname,
		Root:     &specs.Root{Path: "rootfs"},
		Process:  rootProcess([]string{"/sbin/init"}, capabilities, "container=coven"),
		Mounts: []specs.Mount{
			virtualMount("proc", "/proc", "nosuid", "nodev", "noexec"),
			virtualMount("sysfs", "/sys", "nosuid", "nodev", "noexec"),
			virtualMount("cgroup", "/sys/fs/cgroup", "nosuid", "nodev", "noexec", "rw"),
			virtualMount("tmpfs", "/dev", "nosuid", "mode=755"),
			virtualMount("devpts", "/dev/pts", "nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5"),
			virtualMount("tmpfs", "/dev/shm", "nosuid", "nodev", "mode=1777"),
			virtualMount("mqueue", "/dev/mqueue", "nosuid", "nodev", "noexec"),
			virtualMount("tmpfs", "/run", "nosuid", "nodev", "mode=755"),
			// containerd's overlays cannot have their upper layer on an overlay. The
			// options undo those with which home folders are often mounted.
			{Type: "bind", Source: filepath.Join(disk, "var"), Destination: "/var", Options: []string{"bind", "dev", "suid", "exec"}},
		},
		Linux: &specs.Linux{
			CgroupsPath: mc.Cgroups.runcPath(m.container(mc)),
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.PIDNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace},
				{Type: specs.MountNamespace}, {Type: specs.CgroupNamespace}, {Type: specs.NetworkNamespace},
			},
			Resources: &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Allow: true, Access: "rwm"}}},
			Devices: []specs.LinuxDevice{
				device("/dev/kmsg", "c", 1, 11, 0o644),
				device("/dev/fuse", "c", 10, 229, 0o666),
				device("/dev/net/tun", "c", 10, 200, 0o666),
				device("/dev/loop-control", "c", 10, 237, 0o660),
			},
		},
	}
	for n := range int64(loopDevices) {
		spec.Linux.Devices = append(spec.Linux.Devices, device(fmt.Sprint("/dev/loop", n), "b", 7, n, 0o660))
	}
	if mc.Favoured {
		spec.Linux.Resources.CPU = &specs.LinuxCPU{Shares: new(uint64(favouredShares))}
	}
	if hostModules {
		spec.Mounts = append(spec.Mounts, specs.Mount{Type: "bind", Source: modulesDir, Destination: modulesDir, Options: []string{"bind", "ro"}})
	}
	if mc.Cgroups.Systemd {
		// systemd ignores SIGTERM, which would hold up the shutdown of the host.
		spec.Annotations = map[string]string{
			"org.systemd.property.KillSignal":      fmt.Sprintf("int32 %d", sigPowerOff),
			"org.systemd.property.TimeoutStopUSec": "uint64 20000000",
			"org.systemd.property.CollectMode":     "'inactive-or-failed'",
		}
	}
	return spec
}

func virtualMount(kind, target string, options ...string) specs.Mount {
	return specs.Mount{Type: kind, Source: kind, Destination: target, Options: options}
}

func device(path, kind string, major, minor int64, mode fs.FileMode) specs.LinuxDevice {
	return specs.LinuxDevice{Path: path, Type: kind, Major: major, Minor: minor, FileMode: &mode}
}
