//go:build cluster

package vm

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"

	"coven/cli/provider"
	"coven/cli/provider/plugin"
	"coven/shared/storage"
	h "coven/test/harness"
)

// vmPatience bounds a boot or a command under emulation on a busy host.
const vmPatience = 10 * time.Minute

// useCephImage has VMs boot the image with Ceph's clients, which most of
// the tests use. It must be built already, since the sandbox has no mirror.
func useCephImage(t *testing.T) {
	t.Helper()
	t.Setenv("COVEN_QEMU_PACKAGES", strings.Join(storage.ClientPackages(), ","))
}

// fleet is the VMs of an offline model. They are destroyed when the test ends.
type fleet struct {
	program plugin.Program
	model   plugin.Model
	// key is the file of the private key that the VMs let in.
	key string
}

func newFleet(t *testing.T) *fleet {
	t.Helper()
	useCephImage(t)
	program, err := plugin.Find("qemu", filepath.Join(h.Top, "bin"))
	h.Must(t, err)
	program.Progress = func(line string) { t.Log(line) }
	var tag [4]byte
	_, _ = rand.Read(tag[:]) // It never fails.
	dir := filepath.Join(t.TempDir(), strings.Repeat(`a user's "long", odd folder `, 5))
	f := &fleet{program, plugin.Model{Name: "default", Tag: fmt.Sprintf("%x", tag), Dir: dir, Offline: true}, filepath.Join(t.TempDir(), "key")}
	h.Must(t, exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", f.key).Run())
	t.Cleanup(func() {
		if t.Failed() {
			logConsoles(t, dir)
		}
		h.Must(t, program.DestroyAll(context.Background(), f.model))
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			t.Errorf("destroying left %v: %v", left, err)
		}
	})
	return f
}

// logConsoles logs the end of the console of each VM whose folder is below dir.
func logConsoles(t *testing.T, dir string) {
	t.Helper()
	// The test has failed already, and a missing log changes nothing.
	_ = filepath.WalkDir(dir, func(path string, _ os.DirEntry, err error) error {
		if filepath.Base(path) == "console.log" {
			console, _ := os.ReadFile(path)
			t.Logf("%s\n%s", path, console[max(0, len(console)-4000):])
		}
		return err
	})
}

// guest is a VM that the test reaches over SSH.
type guest struct {
	plugin.Machine
	key, knownHosts string
}

func (f *fleet) order(t *testing.T, id string, constraints provider.Constraints) plugin.Order {
	t.Helper()
	key, err := os.ReadFile(f.key + ".pub")
	h.Must(t, err)
	return plugin.Order{ID: id, Hostname: "vm-" + id, Constraints: constraints, AuthorizedKey: string(key)}
}

// create returns a VM that may still be booting.
func (f *fleet) create(t *testing.T, id string, constraints provider.Constraints) guest {
	t.Helper()
	m, err := f.program.Create(t.Context(), f.model, f.order(t, id, constraints))
	h.Must(t, err)
	return guest{m, f.key, h.File(t, "known_hosts", "vm "+strings.Join(m.SSH.HostKeys, "\nvm ")+"\n")}
}

// run runs a program as root, and returns its standard output.
func (g guest) run(stdin io.Reader, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), vmPatience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "ssh", "-F", "none", "-i", g.key, "-p", fmt.Sprint(g.SSH.Port), "-l", g.SSH.User,
		"-o", "BatchMode=yes", "-o", "IdentitiesOnly=yes", "-o", "ConnectTimeout=5", "-o", "ServerAliveInterval=5", "-o", "ServerAliveCountMax=12",
		"-o", "StrictHostKeyChecking=yes", "-o", "HostKeyAlias=vm", "-o", "UserKnownHostsFile="+g.knownHosts,
		g.SSH.Host, shellquote.Join(append([]string{"sudo", "-n", "--"}, args...)...))
	var stdout, stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%q on VM %s: %w: %s%s", args, g.ID, err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), nil
}

func (g guest) sh(t *testing.T, script string) string {
	t.Helper()
	out, err := g.run(nil, "sh", "-ec", script)
	h.Must(t, err)
	return out
}

func (g guest) expect(t *testing.T, script, want string) {
	t.Helper()
	if got := g.sh(t, script); got != want {
		t.Errorf("on VM %s, %s printed %q, want %q", g.ID, script, got, want)
	}
}

// awaitBoot waits until run reaches a VM in another boot than former, and
// returns that boot's ID.
func awaitBoot(t *testing.T, run func(io.Reader, ...string) (string, error), former string) string {
	t.Helper()
	for began := time.Now(); ; time.Sleep(time.Second) {
		id, err := run(nil, "cat", "/proc/sys/kernel/random/boot_id")
		if id = strings.TrimSpace(id); err == nil && id != former {
			t.Logf("waited %.0f s for a boot", time.Since(began).Seconds())
			return id
		}
		if time.Since(began) > vmPatience {
			t.Fatalf("the VM has not booted: %v", err)
		}
	}
}

// reboot restarts a VM from within, and waits until it is back.
func reboot(t *testing.T, run func(io.Reader, ...string) (string, error)) {
	t.Helper()
	former := awaitBoot(t, run, "")
	later(t, run, "reboot")
	awaitBoot(t, run, former)
}

// later has systemctl act in a moment, once the connection has closed.
func later(t *testing.T, run func(io.Reader, ...string) (string, error), verb string) {
	t.Helper()
	_, err := run(nil, "systemd-run", "--on-active=2", "--timer-property=AccuracySec=100ms", "systemctl", verb)
	h.Must(t, err)
}

func (g guest) expectSize(t *testing.T, cores, memMiB, diskMiB int) {
	t.Helper()
	got := strings.Fields(g.sh(t, `nproc; awk '/^MemTotal/ { print int($2 / 1024) }' /proc/meminfo; df -m --output=size / | tail -n 1`))
	for i, want := range []int{cores, memMiB, diskMiB} {
		// The kernel and the file system keep a little for themselves.
		if n, _ := strconv.Atoi(got[i]); n > want || n*100 < want*88 {
			t.Errorf("VM %s has cores, memory and disk %v, want %d, %d and %d", g.ID, got, cores, memMiB, diskMiB)
		}
	}
}

// expectTraffic has one VM fetch a megabyte from the other.
func expectTraffic(t *testing.T, from, to guest) {
	t.Helper()
	sum := to.sh(t, "mkdir -p /run/www; head -c 1M /dev/urandom >/run/www/f; systemd-run -q busybox httpd -f -p 8080 -h /run/www; sha256sum </run/www/f")
	from.expect(t, fmt.Sprintf("curl -fsS -m 60 --retry 10 --retry-connrefused http://%s:8080/f | sha256sum", to.Address), sum)
}

func TestVMs(t *testing.T) {
	f := newFleet(t)
	a, b := f.create(t, "0", provider.Constraints{}), f.create(t, "1", provider.Constraints{Cores: 1, MemMiB: 1024, RootDiskMiB: 6144})
	if awaitBoot(t, a.run, "") == awaitBoot(t, b.run, "") {
		t.Error("the VMs share a kernel")
	}
	a.expectSize(t, 2, 2048, 16384)
	b.expectSize(t, 1, 1024, 6144)
	a.expect(t, "systemctl is-system-running --wait || systemctl --failed; hostname; stat -f -c %T /sys/fs/cgroup; systemd-detect-virt --container || true",
		"running\nvm-0\ncgroup2fs\nnone")
	a.expect(t, "modprobe -a rbd ceph vxlan; ip route get 10.152.183.1 | grep -c via", "1")
	if a.sh(t, "cat /etc/machine-id") == b.sh(t, "cat /etc/machine-id") || a.SSH.HostKeys[0] == b.SSH.HostKeys[0] {
		t.Error("the VMs share a machine ID or a host key")
	}
	expectTraffic(t, a, b)

	b.sh(t, "echo kept >/root/note")
	reboot(t, b.run)
	b.expect(t, "cat /root/note", "kept")
	expectTraffic(t, b, a)

	// Create boots a VM that is off, as after a reboot of the host.
	former := awaitBoot(t, b.run, "")
	later(t, b.run, "poweroff")
	awaitBoot(t, func(stdin io.Reader, args ...string) (string, error) {
		if again := f.create(t, "1", provider.Constraints{}); again.Address != b.Address {
			t.Fatalf("the VM has moved from %s to %s", b.Address, again.Address)
		}
		return b.run(stdin, args...)
	}, former)
	b.expect(t, "cat /root/note", "kept")

	h.Must(t, f.program.Destroy(t.Context(), f.model, "1"))
	if left, err := f.program.List(t.Context(), f.model); err != nil || len(left) != 1 || left[0].ID != "0" {
		t.Errorf("after destroying machine 1 there are %v: %v", left, err)
	}
	if _, err := b.run(nil, "true"); err == nil {
		t.Error("a destroyed VM answers")
	}
}

// TestBridgedVMs waits for no boot, which the cluster's test does on a bridge.
func TestBridgedVMs(t *testing.T) {
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "vmtest"}}
	address, err := netlink.ParseAddr("10.193.0.1/24")
	h.Must(t, err)
	h.Must(t, netlink.LinkAdd(bridge))
	h.Must(t, netlink.AddrAdd(bridge, address))
	t.Cleanup(func() {
		if _, err := netlink.LinkByName("cvq0ac100fe"); err == nil {
			t.Error("a tap is left")
		}
		h.Must(t, netlink.LinkDel(bridge))
	})
	t.Setenv("COVEN_QEMU_BRIDGE", bridge.Name)

	// Two models each ask twice at once for a machine 0.
	var group errgroup.Group
	var got [4]netip.Addr
	fleets := []*fleet{newFleet(t), newFleet(t)}
	for i := range got {
		f := fleets[i/2]
		order := f.order(t, "0", provider.Constraints{Cores: 1})
		group.Go(func() error {
			m, err := f.program.Create(t.Context(), f.model, order)
			got[i] = m.Address
			return err
		})
	}
	h.Must(t, group.Wait())
	if got[0] != got[1] || got[2] != got[3] || got[0] == got[2] {
		t.Errorf("got addresses %v, want one for each model", got)
	}
	if tap, err := netlink.LinkByName("cvq0ac100fe"); err != nil || tap.Attrs().MasterIndex != bridge.Index {
		t.Errorf("the tap of 10.193.0.254 is not on the bridge: %v", err)
	}
}
