package local

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/moby/sys/mountinfo"

	"coven/cli/provider"
	"coven/templates/metallb"
)

func TestUnpreparedModel(t *testing.T) {
	ctx, dir := t.Context(), filepath.Join(t.TempDir(), "model")
	p := Open(Config{Model: "m", Dir: dir})
	_, err := p.Gateway()
	wantError(t, err, "deploy a bundle first")
	for req, want := range map[provider.Request]string{
		{ID: "0", Hostname: "a"}:    "deploy a bundle first",
		{ID: "../0", Hostname: "a"}: "not a number",
		{ID: "0", Hostname: "a\nb"}: "not a hostname",
	} {
		_, err = p.Create(ctx, req, Preload{})
		wantError(t, err, want)
	}
	wantError(t, p.Act(ctx, "4", provider.Start), "cannot start machine 4: the model has no such machine")
	wantError(t, p.Exec(ctx, "4", provider.Command{}), "empty")
	wantError(t, p.Prepare(ctx, Setup{Image: "image", Runc: filepath.Join(dir, "missing")}), "missing")
	must(t, p.Remove(ctx, "4"))
	for range 2 {
		must(t, p.Destroy(ctx))
	}
	if exists(dir) {
		t.Error("the model's folder is left")
	}
}

func TestMachinesKnowsWhichRun(t *testing.T) {
	st := store(t.TempDir())
	must(t, os.Mkdir(st.records(), 0o700))
	self, err := findProcess(os.Getpid())
	must(t, err)
	reused, rebooted := self, self
	reused.Started, rebooted.Boot = "1", "another"
	for id, first := range map[string]process{"10": self, "9": reused, "2": rebooted, "0": {}} {
		must(t, st.saveMachine(machine{ID: id, Address: netip.MustParseAddr("10.176.0.2"), Init: first}))
	}
	listed, err := Open(Config{Dir: string(st)}).Machines(t.Context())
	must(t, err)
	var got []string
	for _, mc := range listed {
		got = append(got, fmt.Sprint(mc.ID, " ", mc.Running))
	}
	if want := []string{"0 false", "2 false", "9 false", "10 true"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestChooseSubnet(t *testing.T) {
	var taken []netip.Prefix
	for _, step := range []struct{ want, thenTake string }{
		{"10.191.255.0/24", "10.191.255.7/32"},
		{"10.176.0.0/24", "10.0.0.0/8"},
		{"172.31.255.0/24", "172.16.0.0/12"},
		{"192.168.255.0/24", "192.168.0.0/16"},
	} {
		if got, err := chooseSubnet(4095, taken); err != nil || got.String() != step.want {
			t.Errorf("avoiding %v, got %v, %v; want %s", taken, got, err, step.want)
		}
		taken = append(taken, netip.MustParsePrefix(step.thenTake))
	}
	_, err := chooseSubnet(0, taken)
	wantError(t, err, "cover all")
}

func TestNextAddressUsesTheWholeSubnet(t *testing.T) {
	m := model{Subnet: netip.MustParsePrefix("10.176.1.0/24"), Last: netip.MustParseAddr("10.176.1.200")}
	var machines []machine
	for range 253 {
		addr, err := nextAddress(m, machines, nil)
		must(t, err)
		if last := addr.As4()[3]; !m.Subnet.Contains(addr) || last < 2 || last == 255 {
			t.Fatalf("got %s", addr)
		}
		machines, m.Last = append(machines, machine{Address: addr}), addr
	}
	_, err := nextAddress(m, machines, nil)
	wantError(t, err, "in use")
}

func TestNextAddressSkipsWhatIsSetAside(t *testing.T) {
	m := model{Subnet: netip.MustParsePrefix("10.176.1.0/24"), Subnet6: netip.MustParsePrefix("fd00::/64"), Last: netip.MustParseAddr("10.176.1.199")}
	reserved, err := metallb.ParsePool("10.176.1.200-10.176.1.239,fd00::f0")
	must(t, err)
	if addr, err := nextAddress(m, nil, reserved); err != nil || addr.String() != "10.176.1.241" {
		t.Errorf("got %s, %v", addr, err)
	}
}

func TestPlace(t *testing.T) {
	const name = "coven-0a1b2c3d-2"
	v2 := []*mountinfo.Info{{Mountpoint: "/sys/fs/cgroup", Root: "/", FSType: "cgroup2"}}
	hybrid := []*mountinfo.Info{
		{Mountpoint: "/sys/fs/cgroup/cpu,cpuacct", Root: "/", FSType: "cgroup", VFSOptions: "rw,cpu,cpuacct"},
		{Mountpoint: "/sys/fs/cgroup/memory", Root: "/outer", FSType: "cgroup", VFSOptions: "rw,memory"},
		{Mountpoint: "/sys/fs/cgroup/unified", Root: "/", FSType: "cgroup2", VFSOptions: "rw"},
		{Mountpoint: "/mnt/elsewhere", Root: "/", FSType: "cgroup2", VFSOptions: "rw"},
	}
	for _, test := range []struct {
		mounts  []*mountinfo.Info
		own     string
		systemd bool
		runc    string
		paths   []string
	}{
		{v2, "0::/user.slice/term.scope\n", true, "machine.slice:coven:0a1b2c3d-2", []string{"machine.slice/" + name + ".scope"}},
		{v2, "0::/jobs/7\n", false, "/jobs/" + name, []string{"jobs/" + name}},
		{v2, "0::/\n", false, "/" + name, []string{name}},
		{hybrid, "2:memory:/outer/job\n1:cpu,cpuacct:/\n0::/u\n", false, name, []string{"cpu,cpuacct/" + name, "memory/job/" + name, "unified/u/" + name}},
	} {
		p, err := place(test.mounts, test.own, test.systemd)
		must(t, err)
		for i, path := range test.paths {
			test.paths[i] = filepath.Join(cgroupRoot, path)
		}
		if p.runcPath(name) != test.runc || !slices.Equal(p.paths(name), test.paths) {
			t.Errorf("from %q, got %q and %q", test.own, p.runcPath(name), p.paths(name))
		}
	}
	_, err := place(nil, "", false)
	wantError(t, err, "no cgroups")
}

func TestNameServersPassOverStubs(t *testing.T) {
	stub, upstream := filepath.Join(t.TempDir(), "stub"), filepath.Join(t.TempDir(), "upstream")
	must(t, writeFile(stub, "nameserver 127.0.0.53\noptions edns0\n"))
	must(t, writeFile(upstream, "# nameserver 192.0.2.9\nnameserver fe80::1%wlan0\nnameserver 192.0.2.1\n"))
	if got := fmt.Sprint(nameServers([]string{stub, stub + ".missing", upstream})); got != "[192.0.2.1]" {
		t.Errorf("got %s", got)
	}
}
