package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	// grace is how long an interrupted program has to end by itself.
	grace = 30 * time.Second
	// tailBytes is how much of coven's output goes with a failure.
	tailBytes = 4096
)

// findProgram looks beside this program, and then on PATH.
func findProgram(name string) (string, error) {
	if self, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), name)); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("cannot find %s; put it beside kubetest2-coven or on PATH", name)
	}
	return path, nil
}

// modelVariable keeps coven, also in a tester's script, off a model that the user has chosen for other work.
func (d *deployer) modelVariable() string { return "COVEN_MODEL=" + d.model }

// command prepares a run of coven. It stays in this process group, where sudo can ask for a password.
func (d *deployer) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, d.covenPath, args...)
	cmd.Env = append(os.Environ(), d.modelVariable())
	if d.project != "" {
		cmd.Env = append(cmd.Env, projectVariable+"="+d.project)
	}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = grace
	return cmd
}

func (d *deployer) output(ctx context.Context, args ...string) (string, error) {
	var out strings.Builder
	cmd := d.command(ctx, args...)
	cmd.Stdout = &out
	err := finish(cmd)
	return strings.TrimSpace(out.String()), err
}

// failure is a run of coven that failed, with the last that it printed.
type failure struct {
	error
	output string
}

func finish(cmd *exec.Cmd) error {
	var log tail
	if cmd.Stderr = &log; cmd.Stdout == nil {
		cmd.Stdout = &log
	}
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return failure{fmt.Errorf("coven %s: %w", cmd.Args[1], err), string(log)}
	}
	return nil
}

// tail passes output on, and keeps its end. It never fails, so coven goes on if nobody reads.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	_, _ = os.Stderr.Write(p)
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-tailBytes):]
	return len(p), nil
}

func (d *deployer) test(ctx context.Context) error {
	kubeconfig, err := d.output(ctx, "kubeconfig", "-m", d.model)
	if err != nil {
		return err
	}
	// An administrator's key stays out of the run's folder, which may be published.
	f, err := os.CreateTemp("", "kubetest2-coven-kubeconfig-")
	if err != nil {
		return fmt.Errorf("cannot write the kubeconfig: %w", err)
	}
	defer func() { _ = os.Remove(f.Name()) }()
	_, err = fmt.Fprintln(f, kubeconfig)
	if err := errors.Join(err, f.Close()); err != nil {
		return fmt.Errorf("cannot write the kubeconfig: %w", err)
	}
	cmd := exec.CommandContext(ctx, d.testerPath, d.testerArgs...)
	cmd.Env = append(os.Environ(),
		"KUBECONFIG="+f.Name(), "ARTIFACTS="+d.artifacts, "KUBETEST2_RUN_ID="+d.runID, "KUBETEST2_RUN_DIR="+d.runDir,
		"PATH="+d.runDir+string(filepath.ListSeparator)+os.Getenv("PATH"), "KUBETEST2_COVEN_MODEL="+d.model, d.modelVariable())
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	// A tester passes no signal on to the suite that it runs, so its whole group gets it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = grace
	err = cmd.Run()
	if ctx.Err() != nil && cmd.Process != nil {
		endGroup(cmd.Process.Pid)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", filepath.Base(d.testerPath), err)
	}
	return nil
}

// endGroup gives a suite that outlives its tester time to write its report.
func endGroup(group int) {
	const timeout = 5 * time.Second
	for began := time.Now(); time.Since(began) < timeout; time.Sleep(50 * time.Millisecond) {
		if syscall.Kill(-group, 0) != nil {
			return
		}
	}
	_ = syscall.Kill(-group, syscall.SIGKILL)
}
