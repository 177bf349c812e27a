package fleet

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"coven/cli/provider"
	"coven/shared/host"
)

func TestOrdersGoToTheProviderThatFillsThem(t *testing.T) {
	box := provider.Host{Target: provider.Target{Host: "box"}}
	for name, c := range map[string]struct {
		own   string
		order provider.Order
		want  string
	}{
		"new, in a local model":         {"", provider.Order{ID: "1", New: true}, "local"},
		"new, in a cloud's model":       {"qemu", provider.Order{ID: "1", New: true}, "remote qemu"},
		"a host, in a local model":      {"", provider.Order{ID: "1", New: true, Host: box}, "remote "},
		"a host, in a cloud's model":    {"qemu", provider.Order{ID: "1", New: true, Host: box}, "remote "},
		"a cloud's, in a local model":   {"", provider.Order{ID: "1", New: true, Cloud: "qemu"}, "remote qemu"},
		"an empty local machine":        {"", provider.Order{ID: "1"}, "local"},
		"an empty remote machine":       {"", provider.Order{ID: "7"}, "remote "},
		"an empty machine of a cloud's": {"qemu", provider.Order{ID: "7"}, "remote "},
	} {
		dir := t.TempDir()
		if err := host.Secret(filepath.Join(dir, remoteDir, "machines", "7.json"), nil).Write(); err != nil {
			t.Fatal(err)
		}
		near, far := Open(Config{Dir: dir, Provider: c.own}).route([]provider.Order{c.order})
		got := strings.Repeat("local", len(near))
		for _, o := range far {
			got += "remote " + o.Cloud
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestChoose(t *testing.T) {
	hosts := []provider.Host{{}}
	for want, source := range map[string]provider.Source{
		"local <nil>":            {},
		"ssh <nil>":              {Hosts: hosts},
		"needs the machines":     {Provider: "ssh"},
		"makes its own machines": {Provider: Default, Hosts: hosts},
		"coven-provider-absent":  {Provider: "absent"},
	} {
		f := Open(Config{Dir: t.TempDir()})
		err := f.Choose(source)
		if got := fmt.Sprint(f.Name(), " ", err); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestTheBalancerLearnsItsTunnelFromTheFolder(t *testing.T) {
	for name, tunnelled := range map[string]bool{Default: false, "ssh": true} {
		dir := t.TempDir()
		// A local model stores these settings too, once it has a unit on a host.
		if err := Open(Config{Dir: dir, Provider: name}).remote.Configure(provider.Source{}, nil); err != nil {
			t.Fatal(err)
		}
		if got := Open(Config{Dir: dir}).Provider.Traits().Tunnel != nil; got != tunnelled {
			t.Errorf("%s: has a tunnel: %t", name, got)
		}
	}
}

func TestADetachedModelEntersNoMachine(t *testing.T) {
	f := Open(Config{Model: "prod", Dir: t.TempDir()})
	f.Detached = true
	if _, err := f.Machine("0").Run(t.Context(), nil, "true"); !strings.Contains(fmt.Sprint(err), "taken over without its machines") {
		t.Errorf("got %v", err)
	}
	if address, err := f.Gateway(); err != nil || !address.IsLoopback() {
		t.Errorf("the balancer would listen at %s: %v", address, err)
	}
}

func TestAnotherOperatorsFolderIsKeptAsALink(t *testing.T) {
	theirs, ours := t.TempDir(), t.TempDir()
	f := Open(Config{Dir: ours})
	if err := f.UseFolder(theirs); !strings.Contains(fmt.Sprint(err), "holds no machines") {
		t.Errorf("an empty folder gives %v", err)
	}
	if err := os.WriteFile(filepath.Join(theirs, "local.json"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, err := range []error{f.UseFolder(theirs), f.KeepFolder(), f.KeepFolder()} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if got := Open(Config{Dir: ours}).localDir; got != theirs {
		t.Errorf("the machines are in %s, want %s", got, theirs)
	}
}
