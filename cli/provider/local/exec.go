package local

import (
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/kballard/go-shellquote"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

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

//go:embed terminal.sh
var terminalScript string

// Attach runs a program on a terminal that is joined to the operator's. Only plain
// streams pass through sudo, so the machine's script(1) makes that terminal.
func (p *Provider) Attach(ctx context.Context, id string, args []string, in, out *os.File) (err error) {
	// The link lets a later command find the terminal, to resize it.
	link := "/run/coven-terminal-" + rand.Text()
	// A size that cannot be read stays zero, for which programs assume one.
	size := func() (rows, columns string) {
		width, height, _ := term.GetSize(int(out.Fd()))
		return strconv.Itoa(height), strconv.Itoa(width)
	}
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, unix.SIGWINCH)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for range resized {
			rows, columns := size()
			// At worst the terminal keeps its old size.
			_ = p.Exec(ctx, id, provider.Command{Args: []string{"stty", "--file", link, "rows", rows, "cols", columns}})
		}
	})
	defer func() {
		signal.Stop(resized)
		close(resized)
		watcher.Wait()
		// At the latest the link goes when the machine stops.
		_ = p.Exec(ctx, id, provider.Command{Args: []string{"rm", "-f", link}})
	}()

	modes, err := term.MakeRaw(int(in.Fd()))
	if err != nil {
		return fmt.Errorf("cannot set up the terminal: %w", err)
	}
	defer func() {
		// A bare exit status is what the caller passes on.
		if failure := term.Restore(int(in.Fd()), modes); failure != nil {
			err = errors.Join(err, failure)
		}
	}()
	rows, columns := size()
	start := shellquote.Join(append([]string{"exec", "sh", "-c", terminalScript, "sh", link, rows, columns}, args...)...)
	return p.Exec(ctx, id, provider.Command{
		Args:  []string{"env", "SHELL=/bin/bash", "TERM=" + os.Getenv("TERM"), "script", "--quiet", "--return", "--command", start, os.DevNull},
		Stdin: in, Stdout: out, Stderr: out,
	})
}
