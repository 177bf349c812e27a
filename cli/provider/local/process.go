package local

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"coven/shared/waiting"
)

// systemPath is searched as well as PATH, which lacks sbin for most users.
const systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// process identifies a process beyond the reuse of its number and a reboot.
type process struct {
	PID     int    `json:"pid"`
	Started string `json:"started"`
	Boot    string `json:"boot"`
}

func findProcess(pid int) (process, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return process{}, err
	}
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return process{}, err
	}
	// The fields follow the name, which may hold spaces and brackets.
	const state, startTime = 0, 19
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= startTime || fields[state] == "Z" || fields[state] == "X" {
		return process{}, fmt.Errorf("process %d has ended", pid)
	}
	return process{PID: pid, Started: fields[startTime], Boot: strings.TrimSpace(string(boot))}, nil
}

func (p process) alive() bool {
	if p.PID <= 0 {
		return false
	}
	now, err := findProcess(p.PID)
	return err == nil && now == p
}

func (p process) path(name string) string { return fmt.Sprintf("/proc/%d/%s", p.PID, name) }

func (p process) signal(sig syscall.Signal) error {
	// The handle is taken before the check, so it cannot refer to a successor.
	handle, err := os.FindProcess(p.PID)
	if err != nil {
		return err
	}
	defer func() { _ = handle.Release() }()
	if !p.alive() {
		return nil
	}
	if err := handle.Signal(sig); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

func (p process) wait(ctx context.Context) error {
	return poll(ctx, func() (bool, error) { return !p.alive(), nil })
}

func readPID(path string) (int, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(data)))
	if err != nil || pid <= 1 {
		return 0, fmt.Errorf("%s holds no process number", path)
	}
	return pid, nil
}

// poll waits for state of which the kernel gives no notice.
func poll(ctx context.Context, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if !waiting.Sleep(ctx, 10*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
}

func findProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err == nil || filepath.IsAbs(name) {
		return path, err
	}
	for _, dir := range filepath.SplitList(systemPath) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", err
}

// command prepares a program with a clean environment. It is out of the
// terminal's reach and dies with this process, so that it cannot go on making
// things behind the back of a later Destroy.
func command(ctx context.Context, name string, args ...string) *exec.Cmd {
	if path, err := findProgram(name); err == nil {
		name = path
	}
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = []string{"PATH=" + systemPath, "LC_ALL=C"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: unix.SIGKILL}
	cmd.WaitDelay = 2 * time.Second
	return cmd
}

// run holds on to its thread, because the parent-death signal is sent when the
// thread that started a child ends, and onOwnThread ends threads.
func run(cmd *exec.Cmd) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return cmd.Run()
}

// output runs cmd and returns what it printed. An error holds its complaint.
func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := run(cmd); err != nil {
		return "", failure(filepath.Base(cmd.Path), err, stderr.String())
	}
	return stdout.String(), nil
}

func quietly(cmd *exec.Cmd) error {
	_, err := output(cmd)
	return err
}

// failure describes a failed program by the end of what it printed.
func failure(program string, err error, printed string) error {
	const keep = 8
	lines := strings.Split(strings.TrimSpace(printed), "\n")
	if last := strings.Join(lines[max(0, len(lines)-keep):], "\n"); last != "" {
		return fmt.Errorf("%s failed (%w): %s", program, err, last)
	}
	return fmt.Errorf("%s failed: %w", program, err)
}

// onOwnThread runs f on a thread that ends with it, so f may change the
// thread's namespaces and working folder.
func onOwnThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread never ends, and /proc/self speaks for it.
			defer runtime.UnlockOSThread()
			done <- onOwnThread(f)
			return
		}
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			done <- os.NewSyscallError("unshare", err)
			return
		}
		done <- f()
	}()
	return <-done
}

// input is a pipe that carries a reader's bytes to a child. Unlike the one in
// os/exec it is not waited for, since a terminal may never deliver its end.
type input struct {
	file    *os.File
	source  io.Reader
	readErr atomic.Pointer[error]
}

func feed(source io.Reader) (*input, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	// A larger pipe only makes uploads faster, so a refusal does not matter.
	_, _ = unix.FcntlInt(r.Fd(), unix.F_SETPIPE_SZ, 1<<20)
	in := &input{file: r, source: source}
	go func() {
		defer closeQuietly(w)
		if source != nil {
			// Read keeps its own errors, and a child is free to stop reading.
			_, _ = io.Copy(w, in)
		}
	}()
	return in, nil
}

func (in *input) Read(p []byte) (int, error) {
	n, err := in.source.Read(p)
	if err != nil && err != io.EOF {
		in.readErr.Store(&err)
	}
	return n, err
}

// err reports a failed read, which to the child looks like the input's end.
func (in *input) err() error {
	if err := in.readErr.Load(); err != nil {
		return wrap("read the command's input", *err)
	}
	return nil
}

// close ends the copying at its next write.
func (in *input) close() { closeQuietly(in.file) }
