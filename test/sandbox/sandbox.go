// Package sandbox keeps tests that run real machines apart from the host's
// network, and finds what a model leaves behind.
package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/vishvananda/netlink"
)

// outsideVariable tells the second run of a test binary which network namespace
// the first one was in.
const outsideVariable = "COVEN_SANDBOX_OUTSIDE"

// Enter must be called first in TestMain. It runs the test binary again in a
// new network namespace, with loopback up, no route out and COVEN_OFFLINE=1,
// and returns only in that second process. The first passes on signals and
// exits with the second's status.
func Enter() {
	if err := enter(); err != nil {
		_, _ = fmt.Fprintln(os.Stderr, "cannot enter the test sandbox:", err)
		os.Exit(1)
	}
}

func enter() error {
	if os.Geteuid() != 0 {
		return errors.New(`tests on real machines need root; run "make test", or pass -exec "sudo -E" to go test`)
	}
	here, err := os.Readlink("/proc/self/ns/net")
	if err != nil {
		return err
	}
	if err := errors.Join(os.Setenv("COVEN_OFFLINE", "1"), os.Unsetenv("COVEN_MODEL")); err != nil {
		return err
	}
	if outside := os.Getenv(outsideVariable); outside != "" && outside != here {
		loopback, err := netlink.LinkByName("lo")
		if err != nil {
			return err
		}
		return netlink.LinkSetUp(loopback)
	}
	status, err := runAgain(here)
	if err == nil {
		os.Exit(status)
	}
	return err
}

func runAgain(outside string) (status int, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	// The parent-death signal follows the thread that starts the child.
	runtime.LockOSThread()
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Env = append(os.Environ(), outsideVariable+"="+outside)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGTERM}
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("%w; a network namespace takes CAP_SYS_ADMIN", err)
	}
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case sig := <-signals:
			_ = cmd.Process.Signal(sig) // It fails only if the child has just ended.
		case err := <-ended:
			exit, ok := errors.AsType[*exec.ExitError](err)
			if !ok {
				return 0, err
			}
			if ws, ok := exit.Sys().(syscall.WaitStatus); ok && ws.Signaled() {
				return 128 + int(ws.Signal()), nil
			}
			return exit.ExitCode(), nil
		}
	}
}
