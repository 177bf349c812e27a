package host

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// SearchPath is the PATH of every program that an agent starts.
const SearchPath = BinDir + ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Bin is the path of one of Coven's programs.
func Bin(name string) string { return filepath.Join(BinDir, name) }

// Command prepares a program with a clean environment, so that what it does
// depends on its arguments alone.
func Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = []string{"PATH=" + SearchPath}
	cmd.WaitDelay = time.Second
	return cmd
}

// Output runs cmd. An error holds the last lines that the program printed.
func Output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		if words := LastLines(stderr.String(), 3); words != "" {
			err = fmt.Errorf("%w: %s", err, words)
		}
		return "", fmt.Errorf("%s: %w", filepath.Base(cmd.Path), err)
	}
	return stdout.String(), nil
}

// Run runs a program whose output matters only if it fails.
func Run(ctx context.Context, program string, args ...string) error {
	_, err := Output(Command(ctx, program, args...))
	return err
}

// LastLines joins the last n lines of text into one.
func LastLines(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "; ")
}

// InContainer reports whether the machine shares its kernel with a host, in
// which case nothing host-wide may be changed.
func InContainer() bool { return Exists("/run/systemd/container") }

// CgroupV1 reports whether the machine lacks the unified cgroup hierarchy.
func CgroupV1() bool { return !Exists("/sys/fs/cgroup/cgroup.controllers") }
