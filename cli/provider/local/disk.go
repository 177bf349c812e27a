package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"coven/shared/pki"
)

// unfinished marks a folder that is renamed once it is whole.
const unfinished = ".new"

// maskedUnits act on the shared kernel or its hardware, or do upkeep that only
// costs a machine time.
var maskedUnits = []string{
	"systemd-udevd.service", "systemd-udevd-control.socket", "systemd-udevd-kernel.socket", "systemd-udev-trigger.service",
	"systemd-sysctl.service", "systemd-modules-load.service", "modprobe@.service", "kmod-static-nodes.service",
	"systemd-binfmt.service", "proc-sys-fs-binfmt_misc.automount", "proc-sys-fs-binfmt_misc.mount",
	"sys-kernel-config.mount", "sys-kernel-debug.mount", "sys-kernel-tracing.mount", "sys-fs-fuse-connections.mount",
	"dev-hugepages.mount", "systemd-journald-audit.socket", "systemd-pstore.service", "systemd-remount-fs.service",
	"systemd-timesyncd.service", "systemd-networkd.service", "systemd-resolved.service", "systemd-firstboot.service",
	"getty.target", "getty@.service", "getty-static.service", "console-getty.service",
	"fstrim.timer", "e2scrub_all.timer", "e2scrub_reap.service",
	"apt-daily.timer", "apt-daily-upgrade.timer", "dpkg-db-backup.timer", "motd-news.timer",
}

var baseFiles = []struct{ path, content string }{
	// The kernel's log is the host's.
	{"etc/systemd/journald.conf.d/machine.conf", "[Journal]\nStorage=persistent\nReadKMsg=no\nSystemMaxUse=256M\nSystemKeepFree=64M\n"},
	// A pod that ignores SIGTERM would otherwise hold up a shutdown for 90 seconds.
	{"etc/systemd/system.conf.d/machine.conf", "[Manager]\nDefaultTimeoutStopSec=15s\n"},
	// logind runs for the kubelet's graceful shutdown. The keys, the lid and the terminals are the host's.
	{"etc/systemd/logind.conf.d/10-machine.conf", "[Login]\nInhibitDelayMaxSec=30\nNAutoVTs=0\nReserveVT=0\n" +
		"HandlePowerKey=ignore\nHandleRebootKey=ignore\nHandleSuspendKey=ignore\nHandleHibernateKey=ignore\nHandleLidSwitch=ignore\n"},
}

// unpack makes the layer that all of the model's machines share.
func (h host) unpack(ctx context.Context, image string) error {
	// The disks hold setuid programs, so only root may reach them.
	if err := os.MkdirAll(h.store.disks(), 0o700); err != nil {
		return err
	}
	if err := h.ensurePackagesDir(); err != nil {
		return err
	}
	return buildFolder(h.store.base(), func(dir string) error {
		archive, err := os.Open(image)
		if err != nil {
			return err
		}
		defer closeQuietly(archive)
		tar := command(ctx, "tar", "--extract", "--file=-", "--numeric-owner", "--same-permissions",
			"--xattrs", "--xattrs-include=security.capability", "--exclude=./dev/*")
		tar.Dir, tar.Stdin = dir, archive
		if err := quietly(tar); err != nil {
			return err
		}
		return adaptBase(dir)
	})
}

// adaptBase fits a plain distribution to life in a container.
func adaptBase(dir string) error {
	for _, unit := range maskedUnits {
		link := filepath.Join(dir, "etc/systemd/system", unit)
		if err := errors.Join(os.RemoveAll(link), os.Symlink("/dev/null", link)); err != nil {
			return err
		}
	}
	for _, f := range baseFiles {
		path := filepath.Join(dir, f.path)
		if err := errors.Join(makeDir(filepath.Dir(path)), writeFile(path, f.content)); err != nil {
			return err
		}
	}
	return errors.Join(linkAptSettings(dir), makeDir(filepath.Join(dir, "usr/lib/modules")), makeDir(filepath.Join(dir, modulesDir)))
}

// ensureDisk makes a machine's own layer and its /var.
func (h host) ensureDisk(ctx context.Context, mc machine) error {
	return buildFolder(h.store.disk(mc.ID), func(dir string) error {
		etc := filepath.Join(dir, "root/etc")
		hosts := fmt.Sprintf("127.0.0.1 localhost\n::1 localhost ip6-localhost\n%s %s\n", mc.Address, mc.Hostname)
		return errors.Join(
			makeDir(filepath.Join(dir, "work")),
			makeDir(filepath.Join(dir, "root")),
			makeDir(etc),
			writeFile(filepath.Join(etc, "hostname"), mc.Hostname+"\n"),
			writeFile(filepath.Join(etc, "hosts"), hosts),
			writeFile(filepath.Join(etc, "machine-id"), fmt.Sprintf("%x\n", pki.RandomBytes(16))),
			quietly(command(ctx, "cp", "--archive", "--reflink=auto", filepath.Join(h.store.base(), "var"), dir)),
		)
	})
}

// buildFolder has fill make the folder path, unless it is there. The folder
// appears whole or not at all.
func buildFolder(path string, fill func(dir string) error) error {
	if exists(path) {
		return nil
	}
	dir := path + unfinished
	if err := errors.Join(os.RemoveAll(dir), makeDir(dir)); err != nil {
		return err
	}
	if err := fill(dir); err != nil {
		return err
	}
	return os.Rename(dir, path)
}
