// Package sandbox keeps tests that run real machines apart from the host's
// network, removes their machines however they end, and finds what a model leaves behind.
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

// The test binary runs three times. The launcher is the process that go test starts.
// It starts the supervisor, which starts the tests and cleans up after them.
const (
	// supervisorVariable marks the supervisor. It holds the launcher's network namespace.
	supervisorVariable = "COVEN_SANDBOX_OUTSIDE"
	// testsVariable marks the process that runs the tests. It holds the sandbox's network namespace.
	testsVariable = "COVEN_SANDBOX_INSIDE"
)

// Enter must be called first in TestMain. It runs the test binary again in a new network
// namespace, with loopback up, no route out, COVEN_OFFLINE=1 and a TMPDIR of its own, and
// returns only in that process. When that process ends, for any reason, every process in the
// namespace is killed, and TMPDIR is deleted with the machines of all local models in it.
func Enter() {
	here, err := networkOf("self")
	status := 0
	switch outside := os.Getenv(supervisorVariable); {
	case err != nil:
	case os.Getenv(testsVariable) == here:
		// A test binary that these tests start gets a sandbox of its own.
		if err = os.Unsetenv(testsVariable); err == nil {
			return
		}
	case outside != "" && outside != here:
		status, err = supervise(here)
	default:
		status, err = launch(here)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "the test sandbox failed:", err)
		status = max(status, 1)
	}
	os.Exit(status)
}

// networkOf identifies the network namespace of a process.
func networkOf(pid string) (string, error) { return os.Readlink("/proc/" + pid + "/ns/net") }

// launch gives the supervisor a session and a name of its own. It then survives a
// SIGKILL that is sent to the launcher, to its process group, or to the test binary by name.
func launch(outside string) (status int, err error) {
	if os.Geteuid() != 0 {
		return 0, errors.New(`tests on real machines need root; run "make test", or pass -exec "sudo -E" to go test`)
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Args[0], cmd.Env = "coven-sandbox", append(os.Environ(), supervisorVariable+"="+outside)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Setsid: true, Pdeathsig: syscall.SIGTERM}
	if status, err = run(cmd, catchSignals()); err != nil {
		err = fmt.Errorf("%w; a network namespace takes CAP_SYS_ADMIN", err)
	}
	return status, err
}

func supervise(network string) (status int, err error) {
	signals := catchSignals()
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return 0, err
	}
	self, err := os.Executable()
	if err := errors.Join(err, netlink.LinkSetUp(loopback)); err != nil {
		return 0, err
	}
	// The name is short because the paths of sockets below it are limited to 107 bytes.
	dir, err := os.MkdirTemp("", "test")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, cleanUp(network, dir)) }()
	// Some tests act as a user who is not root. t.TempDir would prefer GOTMPDIR.
	if err := errors.Join(os.Chmod(dir, 0o755), os.Unsetenv("GOTMPDIR"), os.Unsetenv("COVEN_MODEL"), os.Unsetenv(supervisorVariable)); err != nil {
		return 0, err
	}
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Env = append(os.Environ(), testsVariable+"="+network, "TMPDIR="+dir, "COVEN_OFFLINE=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	return run(cmd, signals)
}

// catchSignals keeps an interrupt, or a write to a closed output, from ending this process.
func catchSignals() <-chan os.Signal {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	return signals
}

// run passes signals on to a command until it ends, and returns its exit status as a shell would.
func run(cmd *exec.Cmd, signals <-chan os.Signal) (status int, err error) {
	// The parent-death signal follows the thread that starts the child.
	runtime.LockOSThread()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := cmd.Start(); err != nil {
		return 0, err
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
