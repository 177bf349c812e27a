package remote

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"coven/cli/provider"
)

func TestReadHosts(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeff# masters\r\nme@a:22\tapp=master address=10.0.0.1 # first\r\n\r\n  ssh:b": "[{me@a:22 master 10.0.0.1} {b  invalid IP}] <nil>",
		"# none\n":            "lists no host",
		"a\nme@A":             "hosts:2: A is listed twice",
		"a b":                 `hosts:1: "b" is no setting`,
		"a addr=10.0.0.1":     `there is no setting "addr"`,
		"a address=fd00::1":   "is not an IPv4 address",
		"a app=x app=y":       "app is given twice",
		"hosts:\n- a":         `hosts:2: "-" is not a host`,
		"\xff\xfea\x00\n\x00": "[{a  invalid IP}] <nil>",
		"a\n# caf\xe9":        "line 2 is neither UTF-8",
		"a\n[workers]\nb":     `hosts:2: "[workers]" heads a group`,
		"[all:vars]":          "heads a group",
		"[fd00::1]\n[b]:2222": "[{fd00::1  invalid IP} {b:2222  invalid IP}] <nil>",
	} {
		path := filepath.Join(t.TempDir(), "hosts")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(ReadHosts(path)); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestTheScriptTellsOfThisHost(t *testing.T) {
	dir := t.TempDir()
	before := time.Now()
	out, err := exec.CommandContext(t.Context(), "sh", "-c", factsScript, "sh", dir+"/claim", dir+"/a/b", dir).Output()
	name, _ := os.Hostname()
	if f := parseFacts(string(out), before, time.Now()); err != nil || f.arch != runtime.GOARCH || f.hostname != name || f.skew != 0 || len(f.disks) != 2 || f.disks[0].free == 0 || f.files != nil {
		t.Errorf("got %+v, %v", f, err)
	}
}

const fit = `time 1000
system Linux
arch x86_64
hostname Box
connection 203.0.113.9 4000 10.0.0.5 22
systemd yes
program sha256sum
address 172.17.0.1
address 10.0.0.5
source 172.17.0.1
disk 786432 4096 1 /opt
disk 786432 4096 1 /var/lib
`

func TestFaults(t *testing.T) {
	for _, c := range []struct{ old, now, given, want string }{
		{want: "10.0.0.5 []"},
		{old: "10.0.0.5 22", now: "::1 22", want: "172.17.0.1 []"},
		{given: "172.17.0.1", want: "172.17.0.1 []"},
		{given: "203.0.113.1", want: "behind NAT"},
		{old: "address", now: "none", want: "add address=IPV4"},
		{old: "time 1000", now: "time 1029", want: " []"},
		{old: "time 1000", now: "time 900", want: "clock is 1m39s behind"},
		{old: "x86_64", now: "aarch64", want: "it is arm64"},
		{old: "systemd yes", want: "Linux with systemd"},
		{old: "Box", now: "my_box", want: "cannot name a node"},
		{old: "Box", now: "localhost.localdomain", want: "cannot name a node"},
		{old: "786432", now: "524288", want: "/opt has 2048 MiB free; make room for at least 2549"},
		{old: "786432 4096 1 /opt", now: "131072 4096 2 /opt", want: " []"},
		{old: "systemd yes", now: "systemd yes\nfile /opt/coven/bin\nclaim ours 3 10.0.0.5", want: " []"},
		{old: "systemd yes", now: "systemd yes\nfile /opt/coven/bin\nclaim ours 2 10.0.0.5", want: "it is machine 2 of this model"},
		{old: "systemd yes", now: "systemd yes\nfile /opt/coven/bin\nclaim theirs 3 10.0.0.5", want: "of another model"},
	} {
		now := time.Unix(1000, 0)
		f := parseFacts(strings.ReplaceAll(fit, c.old, c.now), now, now)
		candidate := Candidate{record: record{ID: "3", Hostname: f.hostname}, facts: f, tag: "ours"}
		given, _ := netip.ParseAddr(c.given)
		candidate.record.Address, candidate.addressErr = f.address(given)
		if got := fmt.Sprint(candidate.Address(), candidate.Faults(Needs{Arch: "amd64", Bytes: 500 << 20, Node: true})); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

// The hosts do not exist, so any attempt to clean one fails.
func TestGuestsAreNeverCleaned(t *testing.T) {
	guest := record{ID: "0", Target: provider.Target{Host: "-"}, Guest: true}
	for name, remove := range map[string]func(*Provider) error{
		"destroy": func(p *Provider) error { return p.Destroy(t.Context()) },
		"deploy": func(p *Provider) error {
			return p.Keep(t.Context(), []provider.Order{{ID: "0", Host: provider.Host{Target: guest.Target}}}, nil)
		},
	} {
		for _, confirmed := range []bool{false, true} {
			p := Open(Config{Dir: filepath.Join(t.TempDir(), "remote")})
			err := errors.Join(p.Store.Configure(Settings{Tag: "live"}), p.Store.save(guest))
			if confirmed {
				err = errors.Join(err, p.Confirm())
			}
			if err != nil {
				t.Fatal(err)
			}
			err = remove(p)
			if s, _ := p.Store.Settings(); p.Store.Has("0") != confirmed || (s.Tag == "live") != confirmed || err != nil && !confirmed {
				t.Errorf("%s, confirmed %t: the machine is kept: %t, with tag %q: %v", name, confirmed, p.Store.Has("0"), s.Tag, err)
			}
		}
	}
}
