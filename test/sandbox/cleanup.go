package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"

	"coven/cli/provider/local"
)

const cleanUpTimeout = 2 * time.Minute

// cleanUp removes what the tests left in a network namespace and in their temporary folder.
// The folder stays if a step fails, since it has the only record of the machines.
func cleanUp(network, dir string) error {
	ctx, cancel := context.WithTimeout(context.Background(), cleanUpTimeout)
	defer cancel()
	// The processes go first, since one of them may be making a machine.
	err := errors.Join(killProcesses(ctx, network), destroyModels(ctx, dir), unmountBelow(dir))
	if err != nil {
		return fmt.Errorf("cannot clean up %s: %w", dir, err)
	}
	return os.RemoveAll(dir)
}

// killProcesses kills the other processes of the sandbox's network namespace. That finds those
// that left the tests' session, such as an API balancer. A machine has a namespace of its own.
func killProcesses(ctx context.Context, network string) error {
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		found := false
		for _, dir := range glob("/proc/[0-9]*") {
			name := filepath.Base(dir)
			pid, err := strconv.Atoi(name)
			// A process that has ended is in no namespace.
			if its, _ := networkOf(name); err == nil && its == network && pid != os.Getpid() {
				found = true
				_ = syscall.Kill(pid, syscall.SIGKILL) // The next round finds a survivor.
			}
		}
		if !found {
			return nil
		}
	}
	return fmt.Errorf("cannot end the tests' processes: %w", ctx.Err())
}

func destroyModels(ctx context.Context, top string) error {
	dirs, err := findModels(top)
	for _, dir := range dirs {
		fmt.Fprintln(os.Stderr, "Destroying the machines that the tests left in", dir)
		err = errors.Join(err, local.Open(local.Config{Model: dir, Dir: dir}).Destroy(ctx))
	}
	return err
}

// unmountBelow keeps the deletion of a folder from reaching into what a test mounted there.
func unmountBelow(dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	for err == nil {
		var mounts []*mountinfo.Info
		if mounts, err = mountinfo.GetMounts(mountinfo.PrefixFilter(dir)); len(mounts) == 0 {
			break
		}
		err = syscall.Unmount(mounts[len(mounts)-1].Mountpoint, syscall.MNT_DETACH)
	}
	return err
}
