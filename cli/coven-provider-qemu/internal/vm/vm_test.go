package vm

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"

	"coven/cli/provider"
	"coven/cli/provider/plugin"
	"coven/shared/host"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func order(t *testing.T, c provider.Constraints) plugin.Order {
	t.Helper()
	key, err := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))
	must(t, err)
	return plugin.Order{ID: "3", Hostname: "node-3", Constraints: c, AuthorizedKey: string(ssh.MarshalAuthorizedKey(key))}
}

func TestSize(t *testing.T) {
	for _, c := range []struct {
		given provider.Constraints
		want  machine
	}{
		{provider.Constraints{}, machine{ID: "3", Cores: 2, MemMiB: 2048, DiskMiB: 16384}},
		{provider.Constraints{Cores: 8, MemMiB: 1024, RootDiskMiB: 50000}, machine{ID: "3", Cores: 8, MemMiB: 1024, DiskMiB: 50000}},
		{provider.Constraints{Cores: 1, MemMiB: 1, RootDiskMiB: 1}, machine{ID: "3", Cores: 1, MemMiB: 512, DiskMiB: 4096}},
	} {
		if got, err := size(order(t, c.given)); err != nil || got != c.want {
			t.Errorf("%+v: got %+v and %v, want %+v", c.given, got, err, c.want)
		}
	}
}

func TestBadOrders(t *testing.T) {
	for want, spoil := range map[string]func(*plugin.Order){
		"arch=s390x":    func(o *plugin.Order) { o.Constraints.Arch = "s390x" },
		"ID":            func(o *plugin.Order) { o.ID = "../3" },
		"hostname":      func(o *plugin.Order) { o.Hostname = "a b" },
		"authorizedKey": func(o *plugin.Order) { o.AuthorizedKey = "" },
		"one line":      func(o *plugin.Order) { o.AuthorizedKey += o.AuthorizedKey },
	} {
		o := order(t, provider.Constraints{})
		spoil(&o)
		if _, err := size(o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestAddressesComeFromTheTop(t *testing.T) {
	n := network{subnet: netip.MustParsePrefix("10.9.8.8/29"), taken: []netip.Addr{netip.MustParseAddr("10.9.8.13")}}
	for _, last := range []int{14, 12, 11, 10, 9} {
		got, err := n.free()
		if want := fmt.Sprintf("10.9.8.%d/29", last); err != nil || got.String() != want {
			t.Fatalf("got %s and %v, want %s", got, err, want)
		}
		n.taken = append(n.taken, got.Addr())
	}
	if got, err := n.free(); err == nil {
		t.Errorf("a full subnet gave %s", got)
	}
}

func TestModelHasOneNetwork(t *testing.T) {
	if err := new(machine).connect([]machine{{ID: "0", Bridge: "br0"}}); err == nil || !strings.Contains(err.Error(), "COVEN_QEMU_BRIDGE=br0") {
		t.Errorf("got %v", err)
	}
}

func TestOfflineRestrictsTheUplink(t *testing.T) {
	for _, offline := range []bool{false, true} {
		args := strings.Join(arguments(machine{Offline: offline, SSHPort: 20001}, emulation, netip.AddrPort{}), " ")
		if strings.Contains(args, "restrict=on") != offline || !strings.Contains(args, "hostfwd=tcp:127.0.0.1:20001-:22") {
			t.Errorf("offline=%t: %s", offline, args)
		}
	}
}

func TestModelsAreApart(t *testing.T) {
	dir := t.TempDir()
	own := Fleet{model: plugin.Model{Tag: "00000001", Dir: dir}}
	must(t, os.MkdirAll(own.dir("0"), 0o700))
	must(t, host.Save(own.record("0"), machine{ID: "0"}))
	// A create that was killed leaves a folder without a record.
	must(t, os.MkdirAll(own.dir("1"), 0o700))
	for _, model := range []plugin.Model{{Tag: "00000002", Dir: dir}, {Tag: "00000001", Dir: t.TempDir()}} {
		other := Fleet{model: model}
		if list, err := other.List(); err != nil || len(list) > 0 || other.group() == own.group() {
			t.Errorf("%+v lists %v and %v, and has group %s", model, list, err, other.group())
		}
		must(t, other.DestroyAll(t.Context()))
	}
	if list, err := own.List(); err != nil || len(list) != 1 {
		t.Errorf("the model lists %v: %v", list, err)
	}
	must(t, own.DestroyAll(t.Context()))
	if host.Exists(own.top()) {
		t.Error("the model's files are left")
	}
}

func TestRecycledPIDIsLeftAlone(t *testing.T) {
	bystander := exec.Command("sleep", "60")
	must(t, bystander.Start())
	path := filepath.Join(t.TempDir(), pidFile)
	err := errors.Join(os.WriteFile(path, fmt.Appendln(nil, bystander.Process.Pid), 0o600), killHolder(path), powerOff(t.Context(), filepath.Dir(path)))
	must(t, errors.Join(err, bystander.Process.Signal(syscall.SIGTERM)))
	if err := bystander.Wait(); err == nil || err.Error() != "signal: terminated" {
		t.Errorf("the process ended with %v, and not by the test's signal", err)
	}
}
