package vm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"coven/cli/coven-provider-qemu/internal/tool"
	"coven/shared/host"
	"coven/shared/waiting"
)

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
