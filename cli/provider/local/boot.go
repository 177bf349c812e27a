package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const bootTimeout = 90 * time.Second

func (h host) runcRoot() string { return filepath.Join(h.m.runDir(), "runc") }

func (h host) bootLog(mc machine) string { return filepath.Join(h.m.bundle(mc), "boot.log") }

func (h host) runcCommand(ctx context.Context, mc machine, args ...string) *exec.Cmd {
	global := []string{"--root", h.runcRoot()}
	if mc.Cgroups.Systemd {
		global = append(global, "--systemd-cgroup")
	}
	return command(ctx, h.store.runc(), append(global, args...)...)
}

// boot starts a machine's init, with its network and mounts already in place.
func (h host) boot(ctx context.Context, mc *machine) (err error) {
	if mc.Cgroups, err = placeCgroups(); err != nil {
		return wrap("find a cgroup for the machine", err)
	}
	mc.Init, mc.RootDevice = process{}, 0
	if err := h.store.saveMachine(*mc); err != nil {
		return err
	}
	if err := errors.Join(h.writeBundle(*mc), h.writeResolver(*mc)); err != nil {
		return err
	}
	first, err := h.createContainer(ctx, mc)
	if err != nil {
		return err
	}
	if err := h.connect(*mc, first); err != nil {
		return wrap("connect the machine", err)
	}
	if err := protectHost(first); err != nil {
		return wrap("shield the host's settings", err)
	}
	if err := quietly(h.runcCommand(ctx, *mc, "start", h.m.container(*mc))); err != nil {
		return err
	}
	mc.Init = first
	return h.store.saveMachine(*mc)
}

func (h host) writeBundle(mc machine) error {
	if err := os.MkdirAll(filepath.Join(h.m.bundle(mc), "rootfs"), 0o700); err != nil {
		return err
	}
	spec := containerSpec(h.m, mc, h.store.disk(mc.ID), boundingCapabilities(), exists(modulesDir))
	if exists(h.store.packagesDir()) {
		spec.Mounts = append(spec.Mounts, h.packagesDirMount())
	}
	data, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(h.m.bundle(mc), "config.json"), data, 0o600)
}

// createContainer mounts the machine's root in a namespace that only runc
// sees. The host's mount table never holds it, so it cannot be left behind.
func (h host) createContainer(ctx context.Context, mc *machine) (process, error) {
	// The machine inherits this as its output, so it cannot be a pipe.
	log, err := os.Create(h.bootLog(*mc))
	if err != nil {
		return process{}, err
	}
	defer closeQuietly(log)
	bundle := h.m.bundle(*mc)
	rootfs, pidFile := filepath.Join(bundle, "rootfs"), filepath.Join(bundle, "init.pid")
	err = onOwnThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		if err := mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
			return err
		}
		if err := os.Chdir(h.store.disk(mc.ID)); err != nil {
			return err
		}
		if err := mountRoot(h.m.container(*mc), rootfs, *mc); err != nil {
			return fmt.Errorf("%w; COVEN_HOME must be on a local file system such as ext4 or XFS", err)
		}
		var root unix.Stat_t
		if err := unix.Stat(rootfs, &root); err != nil {
			return os.NewSyscallError("stat", err)
		}
		mc.RootDevice = root.Dev
		cmd := h.runcCommand(ctx, *mc, "create", "--bundle", bundle, "--pid-file", pidFile, h.m.container(*mc))
		cmd.Stdout, cmd.Stderr = log, log
		if err := run(cmd); err != nil {
			return h.bootFailure(*mc, "runc", err)
		}
		return nil
	})
	if err != nil {
		return process{}, err
	}
	pid, err := readPID(pidFile)
	if err != nil {
		return process{}, err
	}
	return findProcess(pid)
}

// awaitSystemd waits for the system bus, whose socket appears after early boot
// has cleaned /tmp. It does not wait for services, which may need other machines.
func (h host) awaitSystemd(ctx context.Context, mc machine) error {
	ctx, cancel := context.WithTimeoutCause(ctx, bootTimeout, fmt.Errorf("not up after %s", bootTimeout))
	defer cancel()
	err := poll(ctx, func() (bool, error) {
		if !mc.Init.alive() {
			return false, errors.New("it ended during boot")
		}
		_, err := os.Stat(mc.Init.path("root/run/dbus/system_bus_socket"))
		return err == nil, nil
	})
	if err != nil {
		return h.bootFailure(mc, "the machine's systemd", err)
	}
	return nil
}

func (h host) bootFailure(mc machine, program string, err error) error {
	log, _ := os.ReadFile(h.bootLog(mc)) // The error stands without it.
	return failure(program, err, string(log))
}
