// Package harness runs the programs in bin/ against real local machines, as an
// operator would.
package harness

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"coven/shared/payload"
	"coven/shared/payload/build"
	"coven/test/sandbox"
)

// Patience bounds a wait that has no limit of its own. It is long because it
// only decides when a test that has failed stops.
const Patience = 3 * time.Minute

var (
	// Top is the root of the checkout.
	Top string
	// Payload is the one that models run.
	Payload *payload.Payload
)

// Main is a test package's TestMain. What the tests need and lack is a failure.
func Main(m *testing.M) {
	sandbox.Enter()
	if err := findParts(); err != nil {
		fmt.Fprintf(os.Stderr, "cannot run cluster tests: %v; \"make test\" sets up all that they need\n", err)
		os.Exit(1)
	}
	m.Run()
}

func findParts() (err error) {
	if Top, err = filepath.Abs("../.."); err != nil {
		return err
	}
	for _, name := range []string{"coven", "master-agent", "worker-agent", "e2e-agent"} {
		if _, err := os.Stat(filepath.Join(Top, "bin", name)); err != nil {
			return err
		}
	}
	cache, err := build.DefaultCache()
	if err != nil {
		return err
	}
	var built bool
	if Payload, built = (build.Variant{}).Cached(cache); !built {
		return fmt.Errorf("%s holds no payload", cache)
	}
	_, err = sandbox.MachineImage(cache)
	return err
}

// Bundle is the path of a bundle that Coven ships.
func Bundle(name string) string { return filepath.Join(Top, "charms", "bundles", name+".yaml") }

// File writes a file for the length of a test.
func File(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// Model is the model "default" in a COVEN_HOME of its own.
type Model struct {
	Home string
	// Programs is the folder of coven and its agents, if not bin/.
	Programs string
	kube     *Kube
}

// New makes a home. When the test ends its model is destroyed, and must leave
// nothing behind.
func New(t *testing.T) *Model {
	t.Helper()
	m := &Model{Home: filepath.Join(t.TempDir(), "a user's home")}
	t.Cleanup(func() {
		if t.Failed() {
			m.Report(t)
		}
		m.Destroy(t)
	})
	return m
}

// Deploy makes a home, and deploys a bundle in it.
func Deploy(t *testing.T, bundle string, flags ...string) *Model {
	t.Helper()
	m := New(t)
	m.Deploy(t, bundle, flags...)
	return m
}

// Deploy deploys a bundle, and logs how long that took.
func (m *Model) Deploy(t *testing.T, bundle string, flags ...string) {
	t.Helper()
	began := time.Now()
	m.Run(t, append([]string{"deploy", bundle, "--timeout", "5m"}, flags...)...)
	t.Logf("deployed %s in %.0f s", filepath.Base(bundle), time.Since(began).Seconds())
}

// Step runs a part of a test on the shared model, and ends the test if it
// fails: the parts that follow would only fail in its wake.
func Step(t *testing.T, name string, m *Model, f func(*testing.T, *Model)) {
	t.Helper()
	if !t.Run(name, func(t *testing.T) { f(t, m) }) {
		t.FailNow()
	}
}

// Dir is the model's folder.
func (m *Model) Dir() string { return filepath.Join(m.Home, "models", "default") }

// Destroy destroys the model, if there is one, and looks for what it left.
func (m *Model) Destroy(t *testing.T) {
	t.Helper()
	if _, err := os.Stat(m.Dir()); err != nil {
		return
	}
	footprint, err := sandbox.Snapshot(m.Home)
	m.Run(t, "destroy-model", "default", "--no-prompt")
	if _, err := os.Stat(m.Dir()); err == nil {
		t.Errorf("destroy-model left %s", m.Dir())
	}
	if errors.Is(err, sandbox.ErrNoModel) {
		return
	}
	Must(t, err)
	leaks, err := footprint.Leaks()
	Must(t, err)
	if len(leaks) > 0 {
		t.Errorf("destroy-model left:\n%s", strings.Join(leaks, "\n"))
	}
}

// Report logs what helps to understand a failure.
func (m *Model) Report(t *testing.T) {
	t.Helper()
	for _, args := range [][]string{{"status"}, {"debug-log", "-n", "60"}, {"kubectl", "--", "get", "nodes,pods", "-A", "-o", "wide", "--request-timeout=5s"}} {
		t.Logf("coven %s\n%s", strings.Join(args, " "), m.Try(nil, args...).Output())
	}
}

// Command prepares a run of coven.
func (m *Model) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(cmp.Or(m.Programs, filepath.Join(Top, "bin")), "coven"), args...)
	// kubectl keeps a cache in HOME.
	cmd.Env = append(os.Environ(), "COVEN_HOME="+m.Home, "KUBECACHEDIR="+filepath.Join(m.Home, "kubectl"))
	cmd.WaitDelay = time.Second
	return cmd
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	// Code is -1 if the command did not run to its end.
	Code int
}

// Output is all that the command printed.
func (r Result) Output() string { return r.Stderr + r.Stdout }

// Err is nil if the command succeeded.
func (r Result) Err() error {
	if r.Code == 0 {
		return nil
	}
	return fmt.Errorf("exit status %d\n%s", r.Code, r.Output())
}

// Try runs coven.
func (m *Model) Try(stdin io.Reader, args ...string) Result {
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := m.Command(ctx, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		fmt.Fprintln(&stderr, err)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Run runs coven, which must succeed, and returns its standard output.
func (m *Model) Run(t *testing.T, args ...string) string {
	t.Helper()
	r := m.Try(nil, args...)
	if r.Code != 0 {
		t.Fatalf("coven %s: %v", strings.Join(args, " "), r.Err())
	}
	return strings.TrimSpace(r.Stdout)
}

// Fail runs coven, which must exit with code, and returns all that it printed.
func (m *Model) Fail(t *testing.T, code int, args ...string) string {
	t.Helper()
	r := m.Try(nil, args...)
	if r.Code != code {
		t.Fatalf("coven %s: exit status %d, want %d\n%s", strings.Join(args, " "), r.Code, code, r.Output())
	}
	return r.Output()
}

// Settle waits until every unit is active.
func (m *Model) Settle(t *testing.T) {
	t.Helper()
	m.Run(t, "wait", "--timeout", Patience.String())
}

// Must ends the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Contains wants each of parts in text.
func Contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	Must(t, Has(text, parts...))
}

// Has is Contains as an error.
func Has(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("no %q in:\n%s", part, text)
		}
	}
	return nil
}

// Equal wants got to be want.
func Equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	Must(t, Is(what, got, want))
}

// Is is Equal as an error.
func Is[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
	return nil
}

// Eventually waits until check passes, and returns how long that took.
func Eventually(t *testing.T, check func() error) time.Duration {
	t.Helper()
	for began := time.Now(); ; time.Sleep(300 * time.Millisecond) {
		err := check()
		if err == nil {
			return time.Since(began)
		}
		if time.Since(began) > Patience {
			t.Fatalf("still after %s: %v", Patience, err)
		}
	}
}

// Throughout wants check to pass for a whole period.
func Throughout(t *testing.T, period time.Duration, check func() error) {
	t.Helper()
	for began := time.Now(); time.Since(began) < period; time.Sleep(time.Second) {
		Must(t, check())
	}
}
