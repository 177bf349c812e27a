package local

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"coven/cli/provider"
)

// execute runs a command in a machine. It takes no lock, so that a command
// that follows a log never holds up Stop or Destroy.
func execute(ctx context.Context, st store, id string, args []string, s streams) error {
	m, err := st.model()
	if err != nil {
		return err
	}
	mc, err := st.machine(id)
	if err != nil {
		return err
	}
	if !mc.Init.alive() {
		return errors.New("the machine is not running; start it with \"coven machine start\"")
	}
	dir, err := os.MkdirTemp(m.bundle(mc), "exec-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }() // It goes with the bundle at the latest.
	processFile, pidFile, logFile := filepath.Join(dir, "process.json"), filepath.Join(dir, "pid"), filepath.Join(dir, "log")
	data, err := json.Marshal(rootProcess(args, boundingCapabilities(), "HOME=/root", "USER=root", "LANG=C.UTF-8"))
	if err != nil {
		return err
	}
	if err := os.WriteFile(processFile, data, 0o600); err != nil {
		return err
	}
	in, err := feed(s.in)
	if err != nil {
		return err
	}
	defer in.close()

	flags := []string{"--log", logFile, "--log-format", "json", "exec", "--process", processFile, "--pid-file", pidFile}
	if mc.Cgroups.Unified {
		// On cgroup v2 only a leaf holds processes, and systemd has made the
		// machine's own cgroup a branch.
		flags = append(flags, "--cgroup", "init.scope")
	}
	cmd := host{store: st, m: m}.runcCommand(ctx, mc, append(flags, m.container(mc))...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = in.file, s.out, s.err
	// runc passes SIGTERM on to the command, which SIGKILL would leave running.
	cmd.SysProcAttr.Pdeathsig = unix.SIGTERM
	// A slow reader of the output is no reason to cut it short.
	cmd.WaitDelay = 0
	cmd.Cancel = func() error {
		killGroup(pidFile)
		return cmd.Process.Kill()
	}
	err = run(cmd)

	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case err != nil && !exists(pidFile):
		return runcComplaint(logFile, err)
	case ctx.Err() != nil && err != nil:
		return ctx.Err()
	case in.err() != nil:
		return in.err()
	case exited && exit.Exited():
		return &provider.ExitError{Code: exit.ExitCode()}
	}
	return err
}

// killGroup ends a command and its children. runc makes the command a session
// leader, and may be only about to write its number.
func killGroup(pidFile string) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	// Either failure means that there is no command to end.
	_ = poll(ctx, func() (bool, error) {
		pid, err := readPID(pidFile)
		if err != nil {
			return false, nil //nolint:nilerr // The number is not written yet.
		}
		return true, unix.Kill(-pid, unix.SIGKILL)
	})
}

// runcComplaint says why runc could not start a command.
func runcComplaint(logFile string, fallback error) error {
	f, err := os.Open(logFile)
	if err != nil {
		return fallback
	}
	defer closeQuietly(f)
	for dec := json.NewDecoder(f); ; {
		var entry struct {
			Level   string `json:"level"`
			Message string `json:"msg"`
		}
		if dec.Decode(&entry) != nil {
			return fallback
		}
		if entry.Level == "error" {
			return errors.New(entry.Message)
		}
	}
}
