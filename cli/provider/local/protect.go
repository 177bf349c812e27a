package local

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/uuid"
)

// shadowDir is in the machine's /run.
const shadowDir = "/run/shield"

// shadow is a kernel file for which the machine sees a file of its own.
type shadow struct{ path, content string }

func shadows() []shadow {
	return []shadow{
		// The kubelet writes these unless they already hold its values.
		{"/proc/sys/vm/overcommit_memory", "1"},
		{"/proc/sys/vm/panic_on_oom", "0"},
		{"/proc/sys/kernel/panic", "10"},
		{"/proc/sys/kernel/panic_on_oops", "1"},
		{"/proc/sys/kernel/keys/root_maxkeys", "1000000"},
		{"/proc/sys/kernel/keys/root_maxbytes", "25000000"},
		// The kubelet refuses to start beside swap, and the host's is not ours to turn off.
		{"/proc/swaps", "Filename\tType\tSize\tUsed\tPriority"},
		// The journal and the kubelet tell one boot from the next by this.
		{"/proc/sys/kernel/random/boot_id", string(uuid.NewUUID())},
	}
}

// protectHost keeps a machine from changing the host's settings by accident. It
// arranges the mounts while the machine's first process waits to become init.
func protectHost(first process) error {
	return onOwnThread(func() error {
		if err := enter(first.path("ns/net"), unix.CLONE_NEWNET); err != nil {
			return err
		}
		if err := enter(first.path("ns/mnt"), unix.CLONE_NEWNS); err != nil {
			return err
		}
		if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
			return err
		}
		for _, step := range []func() error{keepPlainCopies, protectSettings, castShadows} {
			if err := step(); err != nil {
				return err
			}
		}
		// The kubelet propagates volume mounts into pods.
		return mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
	})
}

// keepPlainCopies is for pods in user namespaces, which the kernel lets mount
// proc and sysfs only while a copy with nothing mounted on it exists.
func keepPlainCopies() error {
	for _, path := range []string{"/proc", "/sys"} {
		if err := os.MkdirAll(shadowDir+path, 0o700); err != nil {
			return err
		}
		if err := bind(path, shadowDir+path); err != nil {
			return err
		}
	}
	return nil
}

// protectSettings makes mounts read-only, not file systems, so privileged pods
// still get a writable /proc and /sys of their own.
func protectSettings() error {
	const readOnly = unix.MS_REMOUNT | unix.MS_BIND | unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	if err := mount("", "/sys", "", readOnly, ""); err != nil {
		return err
	}
	for _, path := range []string{"/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs", "/proc/acpi"} {
		if !exists(path) {
			continue
		}
		if err := bind(path, path); err != nil {
			return err
		}
		if err := mount("", path, "", readOnly, ""); err != nil {
			return err
		}
	}
	// These belong to the machine's own network namespace.
	for _, path := range []string{"/proc/sys/net", "/sys/devices/virtual/net"} {
		if err := bind(shadowDir+path, path); err != nil {
			return err
		}
	}
	return nil
}

func castShadows() error {
	for _, s := range shadows() {
		if !exists(s.path) {
			continue
		}
		source := filepath.Join(shadowDir, filepath.Base(s.path))
		if err := writeFile(source, s.content+"\n"); err != nil {
			return err
		}
		if err := bind(source, s.path); err != nil {
			return err
		}
	}
	return nil
}

func enter(namespace string, kind int) error {
	f, err := os.Open(namespace)
	if err != nil {
		return err
	}
	defer closeQuietly(f)
	return wrap("enter "+namespace, unix.Setns(int(f.Fd()), kind))
}

func bind(source, target string) error { return mount(source, target, "", unix.MS_BIND, "") }

func mount(source, target, kind string, flags uintptr, options string) error {
	return wrap("mount "+target, unix.Mount(source, target, kind, flags, options))
}
