//go:build cluster

package sandbox_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	h "coven/test/harness"
	"coven/test/sandbox"
)

// victimVariable makes the test binary the cluster test that gets interrupted.
const victimVariable = "COVEN_TEST_VICTIM"

func TestMain(m *testing.M) {
	if os.Getenv(victimVariable) == "" {
		h.Main(m)
		return
	}
	sandbox.Enter()
	if err := startCluster(); err != nil {
		fmt.Println("cannot start:", err)
		os.Exit(1)
	}
	fmt.Printf("process %d is ready\n", os.Getpid())
	// The timeout starts in Run, so it waits until the other side has seen the machine.
	_, _ = fmt.Scanln()
	m.Run()
}

// startCluster leaves a machine whose agent is at work, and a command in a session of its own.
func startCluster() error {
	h.Top = "../.."
	m := &h.Model{Home: filepath.Join(os.TempDir(), "home")}
	if err := m.Try(nil, "deploy", h.Bundle("single"), "--no-wait").Err(); err != nil {
		return err
	}
	cmd := exec.CommandContext(context.Background(), "tail", "--follow", filepath.Join(m.Dir(), "local", "local.json"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd.Start()
}

// victim is a cluster test that runs on a terminal.
type victim struct {
	terminal *os.File
	// launcher is the process that go test would start, and tests the one that runs the tests.
	launcher, tests int
}

func (v victim) press(keys string) error {
	_, err := v.terminal.WriteString(keys)
	return err
}

func TestAnInterruptedTestTakesItsMachinesWithIt(t *testing.T) {
	if os.Getenv(victimVariable) != "" {
		time.Sleep(time.Hour)
	}
	for _, c := range []struct {
		name      string
		interrupt func(victim) error
		// status is the launcher's, or -1 if it is killed.
		status int
	}{
		{"Ctrl-C", func(v victim) error { return v.press("\x03") }, 130},
		{"SIGTERM", func(v victim) error { return syscall.Kill(v.launcher, syscall.SIGTERM) }, 143},
		{"a closed terminal", func(v victim) error { return v.terminal.Close() }, 129},
		{"the timeout", func(v victim) error { return v.press("\n") }, 2},
		{"SIGKILL of the tests", func(v victim) error { return syscall.Kill(v.tests, syscall.SIGKILL) }, 137},
		{"SIGKILL of the launcher's process group", func(v victim) error { return syscall.Kill(-v.launcher, syscall.SIGKILL) }, -1},
	} {
		t.Run(c.name, func(t *testing.T) {
			tmp := t.TempDir()
			cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.timeout=1s")
			cmd.Env = append(os.Environ(), victimVariable+"=1", "TMPDIR="+tmp)
			terminal, err := pty.Start(cmd)
			h.Must(t, err)
			defer terminal.Close()
			v := victim{terminal: terminal, launcher: cmd.Process.Pid, tests: awaitReady(t, terminal)}

			footprint, err := sandbox.Snapshot(tmp)
			h.Must(t, err)
			leaks := func() string {
				found, err := footprint.Leaks()
				h.Must(t, err)
				return strings.Join(found, "\n")
			}
			// A process that has just started has no command line until the kernel has read its program.
			h.Eventually(t, func() error {
				return h.Has(leaks(), "master-agent", "tail --follow", "cgroup /sys/fs/cgroup", "file /run/coven-")
			})

			h.Must(t, c.interrupt(v))
			// The read fails once every process has let go of the terminal.
			said, _ := io.ReadAll(terminal)
			_ = cmd.Wait() // The status is checked next.
			h.Equal(t, fmt.Sprintf("the exit status after %q", said), cmd.ProcessState.ExitCode(), c.status)
			h.Equal(t, "what is left", leaks(), "")
			left, err := os.ReadDir(tmp)
			h.Must(t, err)
			h.Equal(t, "the temporary files", fmt.Sprint(left), "[]")
		})
	}
}

// awaitReady reads the terminal until the victim has its machine, and returns the ID of its tests' process.
func awaitReady(t *testing.T, terminal io.Reader) int {
	t.Helper()
	ready := regexp.MustCompile(`process (\d+) is ready`)
	var said []byte
	for buffer := make([]byte, 4096); !ready.Match(said); {
		n, err := terminal.Read(buffer)
		if said = append(said, buffer[:n]...); err != nil {
			t.Fatalf("the test ended early:\n%s", said)
		}
	}
	pid, err := strconv.Atoi(string(ready.FindSubmatch(said)[1]))
	h.Must(t, err)
	return pid
}
