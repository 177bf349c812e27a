//go:build cluster

package vm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"coven/cli/provider"
	"coven/cli/provider/local"
	"coven/shared/payload/build"
	h "coven/test/harness"
	"coven/test/sandbox"
)

const (
	// nestedRole is the argument with which the test binary runs in a VM.
	nestedRole = "two-local-machines"
	nestedDone = "the machines are gone"
)

// twoLocalMachines tries the local provider in a VM, which is a host with systemd
// and cgroup v2. run runs a program there as root.
func twoLocalMachines(t *testing.T, run func(stdin io.Reader, args ...string) (string, error)) {
	t.Helper()
	cache, err := build.DefaultCache()
	h.Must(t, err)
	image, err := sandbox.MachineImage(cache)
	h.Must(t, err)
	self, err := os.Executable()
	h.Must(t, err)

	const dir = "/var/tmp/nested"
	began := time.Now()
	for name, source := range map[string]string{"image.tar": image, "runc": h.Payload.Path("bin/runc"), "test": self} {
		f, err := os.Open(source)
		h.Must(t, err)
		_, err = run(f, "sh", "-ec", `mkdir -p "${1%/*}"; cat >"$1"; chmod 755 "$1"`, "copy", path.Join(dir, name))
		h.Must(t, errors.Join(err, f.Close()))
	}
	t.Logf("copied the machine image and the programs in %.0f s", time.Since(began).Seconds())
	out, err := run(nil, path.Join(dir, "test"), nestedRole, dir)
	t.Log(out)
	h.Must(t, err)
	if !strings.Contains(out, nestedDone) {
		t.Fatal("the test in the VM did not run to its end")
	}
	_, err = run(nil, "rm", "-r", dir)
	h.Must(t, err)
}

// nest is a local model in a VM.
type nest struct {
	*local.Provider
	machines [2]provider.Machine
}

// runNested is the test binary's part in the VM, with its inputs in dir.
func runNested(dir string) error {
	ctx, cancel := context.WithTimeout(context.Background(), vmPatience)
	defer cancel()
	home := filepath.Join(dir, "model")
	n := &nest{Provider: local.Open(local.Config{Model: "nested", Dir: home, Offline: true})}
	err := n.exercise(ctx, local.Setup{
		Image: filepath.Join(dir, "image.tar"), Runc: filepath.Join(dir, "runc"),
		// The VM may be a node, with pods and Services of its own.
		Avoid: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
	})
	footprint, snapErr := sandbox.Snapshot(home)
	if err := errors.Join(err, snapErr, n.Destroy(context.WithoutCancel(ctx))); err != nil {
		return err
	}
	leaks, err := footprint.Leaks()
	if err != nil {
		return err
	}
	if len(leaks) > 0 {
		return fmt.Errorf("destroying left:\n%s", strings.Join(leaks, "\n"))
	}
	fmt.Println(nestedDone)
	return nil
}

func (n *nest) exercise(ctx context.Context, setup local.Setup) error {
	for _, step := range []struct {
		name string
		do   func() error
	}{
		{"prepare", func() error { return n.Prepare(ctx, setup) }},
		{"create", func() error { return errors.Join(n.create(ctx, 0), n.create(ctx, 1)) }},
		{"check cgroups", func() error { return n.checkCgroups(ctx) }},
		{"pass traffic", func() error { return n.traffic(ctx, 0, 1) }},
		{"stop", func() error { return n.Act(ctx, "1", provider.Stop) }},
		{"start", func() error { return n.Act(ctx, "1", provider.Start) }},
		{"kill", func() error { return n.Act(ctx, "0", provider.Kill) }},
		{"start after the kill", func() error { return n.Act(ctx, "0", provider.Start) }},
		{"pass traffic back", func() error { return n.traffic(ctx, 1, 0) }},
	} {
		began := time.Now()
		if err := step.do(); err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
		fmt.Printf("%s: %.0f s\n", step.name, time.Since(began).Seconds())
	}
	return nil
}

func (n *nest) create(ctx context.Context, i int) (err error) {
	n.machines[i], err = n.Create(ctx, provider.Request{ID: fmt.Sprint(i), Hostname: fmt.Sprint("nested-", i)}, local.Preload{})
	return err
}

func (n *nest) expect(ctx context.Context, i int, script, want string) error {
	var stdout, stderr bytes.Buffer
	err := n.Exec(ctx, fmt.Sprint(i), provider.Command{Args: []string{"sh", "-ec", script}, Stdout: &stdout, Stderr: &stderr})
	if got := strings.TrimSpace(stdout.String()); err != nil || got != want {
		return errors.Join(err, fmt.Errorf("on machine %d, %s printed %q, want %q: %s", i, script, got, want, &stderr))
	}
	return nil
}

// checkCgroups looks for the scopes in the host's systemd, and in a machine for
// the controllers that a kubelet needs.
func (n *nest) checkCgroups(ctx context.Context) error {
	tag, err := n.Tag()
	if err != nil {
		return err
	}
	if scopes, _ := filepath.Glob("/sys/fs/cgroup/machine.slice/coven-" + tag + "-*.scope"); len(scopes) != len(n.machines) {
		return fmt.Errorf("machine.slice holds %v, want a scope for each machine", scopes)
	}
	return n.expect(ctx, 0, `systemctl is-system-running --wait || systemctl --failed
		stat -f -c %T /sys/fs/cgroup
		for c in cpu cpuset memory pids; do grep -ow $c /sys/fs/cgroup/cgroup.controllers; done
		systemd-run -q --wait --pipe --unit limited -p MemoryMax=64M cat /sys/fs/cgroup/system.slice/limited.service/memory.max`,
		"running\ncgroup2fs\ncpu\ncpuset\nmemory\npids\n67108864")
}

// traffic has one machine ask the other for its name.
func (n *nest) traffic(ctx context.Context, from, to int) error {
	return errors.Join(
		n.expect(ctx, to, "systemd-run -q systemd-socket-activate --listen 0.0.0.0:8080 --accept --inetd sh -c 'read -r _ && hostname'", ""),
		n.expect(ctx, from, fmt.Sprintf(`for try in $(seq 30); do
			timeout 20 bash -ec 'exec 3<>/dev/tcp/%s/8080; echo >&3; cat <&3' && break
			sleep 1
		done`, n.machines[to].Address), n.machines[to].Hostname),
	)
}
