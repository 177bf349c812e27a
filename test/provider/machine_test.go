//go:build cluster

package provider

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"coven/cli/provider"
	"coven/cli/provider/local"
)

func TestMachines(t *testing.T) {
	m := newModel(t, true, 3)
	for _, test := range []struct {
		name string
		run  func(*testing.T, *model)
	}{
		{"boot", testBoot}, {"shield", testShield}, {"exec", testExec}, {"cancel", testCancel},
		{"power", testPower}, {"remove", testRemove}, {"host reboot", testHostReboot},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, m) })
	}
}

func testBoot(t *testing.T, m *model) {
	listed, err := m.Machines(t.Context())
	must(t, err)
	if !slices.Equal(listed, m.machines) {
		t.Errorf("listed %v, created %v", listed, m.machines)
	}
	seen := map[string]bool{}
	for _, mc := range m.machines {
		m.expect(t, mc.ID, "systemctl is-system-running --wait || systemctl --failed", "running")
		m.expect(t, mc.ID, "cat /proc/1/comm /run/systemd/container; hostname; hostname -i", "systemd\ncoven\n"+mc.Hostname+"\n"+mc.Address.String())
		for id := range strings.FieldsSeq(m.sh(t, mc.ID, "cat /etc/machine-id /proc/sys/kernel/random/boot_id; hostname -I")) {
			if seen[id] {
				t.Errorf("two machines have %s", id)
			}
			seen[id] = true
		}
	}
	m.expect(t, "0", "findmnt -no PROPAGATION /", "shared")
	m.sh(t, "0", `test -c /dev/kmsg -a -c /dev/fuse -a -d /lib/modules; test "$(stat -fc %T /var)" != overlayfs; apt-get check`)
	_, err = m.Create(t.Context(), provider.Request{ID: "0", Hostname: "again"}, local.Preload{})
	wantError(t, err, "already exists")
}

// testShield only asks whether files are writable, so a fault in the provider
// does not make it change the host.
func testShield(t *testing.T, m *model) {
	m.expect(t, "0", "cd /proc/sys; cat vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops", "1\n0\n10\n1")
	m.expect(t, "0", "stat -fc %T /proc/sys/vm/overcommit_memory /proc/swaps", "tmpfs\ntmpfs")
	m.expect(t, "0", "for f in /proc/sys/vm/swappiness /sys/kernel; do findmnt -no VFS-OPTIONS -T $f | cut -d, -f1; done", "ro\nro")
	m.expect(t, "0", "sysctl -qw net.ipv4.ip_default_ttl=61; sysctl -n net.ipv4.ip_default_ttl", "61")
	m.expect(t, "1", "sysctl -n net.ipv4.ip_default_ttl", "64")
	m.expect(t, "0", "unshare -m sh -ec 'mount -t sysfs sysfs /mnt; findmnt -no OPTIONS /mnt | cut -d, -f1'", "rw")
}

func testExec(t *testing.T, m *model) {
	var stdout, stderr strings.Builder
	err := m.Exec(t.Context(), "0", provider.Command{
		Args:  []string{"sh", "-c", `cat; echo "$1" "${PATH%%:*}" >&2; exit 7`, "--", "$not expanded"},
		Stdin: strings.NewReader("in"), Stdout: &stdout, Stderr: &stderr,
	})
	if exit, ok := errors.AsType[*provider.ExitError](err); !ok || exit.Code != 7 {
		t.Errorf("got %v, want exit status 7", err)
	}
	if stdout.String() != "in" || stderr.String() != "$not expanded /opt/coven/bin\n" {
		t.Errorf("got output %q and %q", &stdout, &stderr)
	}

	wantError(t, m.Exec(t.Context(), "0", provider.Command{Args: []string{"no-such-program"}}), "not found")
	broken := iotest.ErrReader(errors.New("bad sector"))
	wantError(t, m.Exec(t.Context(), "0", provider.Command{Args: []string{"cat"}, Stdin: broken}), "bad sector")

	endless, w := io.Pipe()
	must(t, m.Exec(t.Context(), "0", provider.Command{Args: []string{"true"}, Stdin: endless}))
	must(t, w.Close())

	must(t, upload(t.Context(), m, t.Logf))
}

func upload(ctx context.Context, m *model, logf func(string, ...any)) error {
	zero, err := os.Open("/dev/zero")
	if err != nil {
		return err
	}
	defer func() { _ = zero.Close() }()
	began := time.Now()
	err = m.Exec(ctx, "0", provider.Command{
		Args:  []string{"sh", "-c", `test "$(wc -c)" = 600000000`},
		Stdin: io.LimitReader(zero, 600e6),
	})
	logf("600 MB of input took %s\n", time.Since(began))
	return err
}

func testCancel(t *testing.T, m *model) { must(t, cancelCommand(t.Context(), m)) }

type cancelOnWrite context.CancelFunc

func (cancel cancelOnWrite) Write(p []byte) (int, error) {
	cancel()
	return len(p), nil
}

// cancelCommand checks that a cancelled command and its child end, though they
// ignore SIGTERM.
func cancelCommand(ctx context.Context, m *model) error {
	running, cancel := context.WithCancel(ctx)
	defer cancel()
	err := m.Exec(running, "0", provider.Command{
		Args:   []string{"sh", "-c", `trap "" TERM; sleep 300 & echo started; sleep 300`},
		Stdout: cancelOnWrite(cancel),
	})
	if !errors.Is(err, context.Canceled) {
		return errors.Join(errors.New("a cancelled command did not report so"), err)
	}
	_, err = m.try(ctx, "0", "for i in 1 2 3 4 5; do pgrep -x sleep || exit 0; sleep 0.2; done; exit 1")
	return err
}

func testPower(t *testing.T, m *model) {
	const identity = "cat /etc/machine-id /etc/kept /var/kept; hostname -I | cut -d' ' -f1"
	m.sh(t, "1", "echo root >/etc/kept; echo var >/var/kept")
	want := m.sh(t, "1", identity)
	for _, cut := range []struct {
		action provider.Action
		clean  string
	}{{provider.Stop, "clean"}, {provider.Kill, ""}} {
		m.sh(t, "1", `: >/var/shutdown; systemd-run -q -p Type=oneshot -p RemainAfterExit=yes -p 'ExecStop=/bin/sh -c "echo clean >/var/shutdown"' true`)
		began := time.Now()
		for range 2 {
			must(t, m.Act(t.Context(), "1", cut.action))
		}
		t.Logf("going down took %s", time.Since(began))
		listed, err := m.Machines(t.Context())
		must(t, err)
		if listed[1].Running || !listed[0].Running {
			t.Errorf("with machine 1 down, listed %v", listed)
		}
		_, err = m.try(t.Context(), "1", "true")
		wantError(t, err, "not running")
		for range 2 {
			must(t, m.Act(t.Context(), "1", provider.Start))
		}
		m.expect(t, "1", identity, want)
		m.expect(t, "1", "cat /var/shutdown", cut.clean)
	}
	m.sh(t, "1", "journalctl --boot=-2 | grep -q 'Powering off\\|Power Off'")
}

func testRemove(t *testing.T, m *model) {
	const id = "123456789012345678901234567890"
	first, err := m.Create(t.Context(), provider.Request{ID: id, Hostname: "long"}, local.Preload{})
	must(t, err)
	m.sh(t, id, "touch /var/old")
	for range 2 {
		must(t, m.Remove(t.Context(), id))
	}
	second, err := m.Create(t.Context(), provider.Request{ID: id, Hostname: "long"}, local.Preload{})
	must(t, err)
	m.sh(t, id, "test ! -e /var/old")
	if second.Address == first.Address {
		t.Errorf("address %s was reused at once", first.Address)
	}
	must(t, m.Remove(t.Context(), id))
}

func testHostReboot(t *testing.T, m *model) {
	tag, err := m.Tag()
	must(t, err)
	for _, mc := range m.machines {
		m.sh(t, mc.ID, "hostname >/var/before")
		must(t, m.Act(t.Context(), mc.ID, provider.Kill))
	}
	onHost(t, "ip", "link", "delete", "cvn"+tag)
	onHost(t, "nft", "delete", "table", "inet", "coven_"+tag)
	must(t, os.RemoveAll("/run/coven-"+tag))

	gateway := serveOnGateway(t, m)
	for _, mc := range m.machines {
		must(t, m.Act(t.Context(), mc.ID, provider.Start))
		m.expect(t, mc.ID, "cat /var/before", mc.Hostname)
		m.expect(t, mc.ID, fetch(gateway), mc.Address.String())
	}
	onHost(t, "nft", "list", "table", "inet", "coven_"+tag)
}
