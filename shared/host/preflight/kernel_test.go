package preflight

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestModules(t *testing.T) {
	const dep = "lib/modules/6.1/modules.dep"
	all := "kernel/fs/overlay.ko:\nkernel/net/br_netfilter.ko.xz: x\nkernel/net/vxlan.ko:\n"
	for name, c := range map[string]struct {
		files     map[string]string
		container bool
		want      string
	}{
		"loadable":               {files: map[string]string{dep: all}, want: "<nil>"},
		"built in":               {files: map[string]string{dep: "\n", "lib/modules/6.1/modules.builtin": all}, want: "<nil>"},
		"no list, but at work":   {files: map[string]string{"proc/filesystems": "nodev\toverlay\n", "proc/sys/net/bridge/x": ""}, want: "<nil>"},
		"one is missing":         {files: map[string]string{dep: strings.ReplaceAll(all, "/vxlan", "/ovs_vxlan")}, want: "kernel 6.1 lacks vxlan; install"},
		"its files are gone":     {want: "lacks overlay br_netfilter;"},
		"a container can't load": {files: map[string]string{dep: all}, container: true, want: "host, run: modprobe -a br_netfilter"},
	} {
		root := t.TempDir()
		write := func(path, content string) {
			path = filepath.Join(root, path)
			if os.MkdirAll(filepath.Dir(path), 0o755) != nil || os.WriteFile(path, []byte(content), 0o600) != nil {
				t.Fatal("cannot write", path)
			}
		}
		write("proc/sys/kernel/osrelease", "6.1\n")
		for path, content := range c.files {
			write(path, content)
		}
		if got := fmt.Sprint(checkModules(root, c.container, []string{"overlay", "br_netfilter", "vxlan"})); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestForwarding(t *testing.T) {
	chain := func(table, hook, policy string) string {
		return fmt.Sprintf("table %s {\n\tchain guard {\n\t\ttype filter hook %s priority filter; policy %s;\n\t}\n}\n", table, hook, policy)
	}
	for _, c := range [][3]string{
		{"-P FORWARD ACCEPT\n", chain("inet a", "forward", "accept") + chain("inet b", "input", "drop") + chain("ip6 c", "forward", "drop"), "<nil>"},
		{"-P FORWARD DROP\n-A FORWARD -j DOCKER-USER\n", "", "iptables -P FORWARD ACCEPT"},
		{"-P FORWARD ACCEPT\n-A FORWARD -s 10.0.0.1/32 -j DROP\n-A FORWARD -j REJECT --reject-with icmp-host-prohibited\n", "", `rule "-A FORWARD -j REJECT`},
		{"", chain("inet a", "input", "drop") + chain("inet site", "forward", "drop"), "chain inet site guard drops"},
	} {
		if got := fmt.Sprint(ipv4Firewall.checkForwarding(c[0], c[1])); !strings.Contains(got, c[2]) {
			t.Errorf("got %q, want %q", got, c[2])
		}
	}
	for _, c := range [][3]string{
		{"-P FORWARD ACCEPT\n", chain("ip a", "forward", "drop"), "<nil>"},
		{"-P FORWARD DROP\n", "", "ip6tables -P FORWARD ACCEPT"},
		{"", chain("ip6 site", "forward", "drop"), "chain ip6 site guard drops"},
	} {
		if got := fmt.Sprint(ipv6Firewall.checkForwarding(c[0], c[1])); !strings.Contains(got, c[2]) {
			t.Errorf("IPv6: got %q, want %q", got, c[2])
		}
	}
}
