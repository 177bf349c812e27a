//go:build cluster

package provider

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"coven/cli/provider"
	"coven/cli/provider/local"
	"coven/shared/payload/build"
	"coven/test/sandbox"
)

var setup local.Setup

// roles are what the test binary does when a test runs it as another process.
var roles = map[string]func(args []string) error{
	"deploy":  deployRole,
	"as-user": userRole,
}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 {
		if os.Args[1] == local.HelperCommand {
			os.Exit(local.HelperMain(os.Args[2:]))
		}
		if role, ok := roles[os.Args[1]]; ok {
			exitOn(role(os.Args[2:]))
			return
		}
	}
	sandbox.Enter()
	exitOn(findInputs())
	m.Run()
}

func exitOn(err error) {
	if err != nil {
		_, _ = fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func findInputs() error {
	cache, err := build.DefaultCache()
	if err != nil {
		return err
	}
	if setup.Image, err = sandbox.MachineImage(cache); err != nil {
		return err
	}
	payload, ok := (build.Variant{}).Cached(cache)
	if !ok {
		return fmt.Errorf("cannot find the payload in %s; run \"coven payload build\"", cache)
	}
	setup.Runc = payload.Path("bin/runc")
	return nil
}

// model is a model under test. It is destroyed, and checked for leaks, when the
// test ends.
type model struct {
	*local.Provider
	dir      string
	machines []provider.Machine
}

func openModel(t *testing.T, offline bool) *model {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "a home, with: odd names")
	m := &model{Provider: local.Open(local.Config{Model: "default", Dir: dir, Offline: offline}), dir: dir}
	t.Cleanup(func() { m.destroy(t) })
	return m
}

func newModel(t *testing.T, offline bool, machines int) *model {
	t.Helper()
	m := openModel(t, offline)
	began := time.Now()
	must(t, m.Prepare(t.Context(), setup))
	prepared := time.Now()
	var err error
	m.machines, err = createAll(t.Context(), m.Provider, machines)
	must(t, err)
	t.Logf("Prepare took %s, and %d machines %s", prepared.Sub(began), machines, time.Since(prepared))
	return m
}

func createAll(ctx context.Context, p *local.Provider, n int) ([]provider.Machine, error) {
	machines := make([]provider.Machine, n)
	var group errgroup.Group
	for i := range machines {
		group.Go(func() (err error) {
			machines[i], err = p.Create(ctx, provider.Request{ID: fmt.Sprint(i), Hostname: fmt.Sprint("node-", i)}, local.Preload{})
			return err
		})
	}
	return machines, group.Wait()
}

func (m *model) destroy(t *testing.T) {
	t.Helper()
	footprint, snapErr := sandbox.Snapshot(m.dir)
	for range 2 {
		must(t, m.Destroy(context.Background()))
	}
	if _, err := os.Stat(m.dir); err == nil {
		t.Errorf("%s is left", m.dir)
	}
	if errors.Is(snapErr, sandbox.ErrNoModel) {
		return
	}
	must(t, snapErr)
	leaks, err := footprint.Leaks()
	must(t, err)
	if len(leaks) > 0 {
		t.Errorf("Destroy left:\n%s", strings.Join(leaks, "\n"))
	}
}

func (m *model) try(ctx context.Context, id, script string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	err := m.Exec(ctx, id, provider.Command{Args: []string{"sh", "-ec", script}, Stdout: &stdout, Stderr: &stderr})
	if err != nil {
		err = fmt.Errorf("%s: %w: %s%s", script, err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), err
}

func (m *model) sh(t *testing.T, id, script string) string {
	t.Helper()
	out, err := m.try(t.Context(), id, script)
	must(t, err)
	return out
}

func (m *model) expect(t *testing.T, id, script, want string) {
	t.Helper()
	if got := m.sh(t, id, script); got != want {
		t.Errorf("on machine %s, %s printed %q, want %q", id, script, got, want)
	}
}

// onHost runs a program in the sandbox's network namespace.
func onHost(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.Command(args[0], args[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v: %s", args, err, out)
	}
	return string(out)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
