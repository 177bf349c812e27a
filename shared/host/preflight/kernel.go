package preflight

import (
	"bytes"
	"context"
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"strings"

	"coven/shared/host"
)

// KernelVersion checks for a kernel that kube-proxy's nftables mode runs on. Older ones come with an nft that is
// too old for the pod network too.
func KernelVersion() Check {
	return Check{Name: "kernel-version", Run: func(context.Context) error {
		return checkKernelVersion(string(bytes.TrimSpace(host.Content("/proc/sys/kernel/osrelease"))))
	}}
}

func checkKernelVersion(release string) error {
	const oldestMajor, oldestMinor = 5, 13
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil {
		return fmt.Errorf("cannot read the kernel's version %q: %w", release, err)
	}
	if major < oldestMajor || major == oldestMajor && minor < oldestMinor {
		return fmt.Errorf("the kernel is %s, and a node needs %d.%d or newer; use Debian 12, Ubuntu 22.04, RHEL 9 or a later release", release, oldestMajor, oldestMinor)
	}
	return nil
}

// Modules checks that each kernel module is built in, loaded or loadable.
func Modules(names ...string) Check {
	return Check{Name: "kernel-modules", Run: func(context.Context) error { return checkModules("/", host.InContainer(), names) }}
}

func checkModules(root string, container bool, names []string) error {
	read := func(path ...string) []byte { return host.Content(filepath.Join(append([]string{root}, path...)...)) }
	release := string(bytes.TrimSpace(read("proc/sys/kernel/osrelease")))
	loadable, builtIn := read("lib/modules", release, "modules.dep"), read("lib/modules", release, "modules.builtin")
	var missing []string
	for _, name := range names {
		file := []byte("/" + name + ".ko")
		switch {
		case host.Exists(filepath.Join(root, "sys/module", name)) || bytes.Contains(builtIn, file):
		case name == "br_netfilter" && host.Exists(filepath.Join(root, "proc/sys/net/bridge")):
		case name == "overlay" && bytes.Contains(read("proc/filesystems"), []byte("\toverlay\n")):
		case bytes.Contains(loadable, file) && (!container || name != "br_netfilter"):
			// The kernel loads the others when they are first used, even for a container.
		case loadable == nil && name != "br_netfilter" && name != "overlay":
			// Without modules.dep, a built-in module cannot be detected, so assume that it is there.
		default:
			missing = append(missing, name)
		}
	}
	switch list := strings.Join(missing, " "); {
	case missing == nil:
		return nil
	case container:
		return fmt.Errorf("the kernel lacks %s; on this container's host, run: modprobe -a %[1]s", list)
	default:
		return fmt.Errorf("kernel %s lacks %s; install its extra modules, or reboot into the distribution's usual kernel", release, list)
	}
}

// Forwarding checks that no firewall drops forwarded packets by default, which would cut pods off.
func Forwarding(pods []netip.Prefix) Check {
	return Check{Name: "forwarding", Run: func(ctx context.Context) error {
		// If iptables or nft is not installed, it has made no rules, so errors are ignored.
		chains, _ := host.Output(host.Command(ctx, "nft", "list", "chains"))
		for _, r := range pods {
			// firewalld ends its chains with a rejection, which a trusted source never reaches.
			source := "--zone=trusted --add-source=" + r.String()
			if strings.Contains(chains, "table inet firewalld") && host.Command(ctx, "firewall-cmd", "--zone=trusted", "--query-source="+r.String()).Run() != nil {
				return fmt.Errorf("firewalld rejects the packets of pods; run: firewall-cmd --permanent %s && firewall-cmd --reload", source)
			}
			f := ipv4Firewall
			if r.Addr().Is6() {
				f = ipv6Firewall
			}
			rules, _ := host.Output(host.Command(ctx, f.iptables, "-w", "-S", "FORWARD"))
			if err := f.checkForwarding(rules, chains); err != nil {
				return err
			}
		}
		return nil
	}}
}

// firewall is the part of a machine's firewall that sees one address family.
type firewall struct {
	iptables string
	// otherTables starts the names of the nftables tables that see only the other family.
	otherTables string
}

var ipv4Firewall, ipv6Firewall = firewall{"iptables", "ip6 "}, firewall{"ip6tables", "ip "}

var lastResort = regexp.MustCompile(`(?m)^-A FORWARD -j (REJECT|DROP).*`)

var nftLine = regexp.MustCompile(`(?m)^table (\S+ \S+) \{|^\s+chain (\S+) \{|hook forward .*policy drop`)

func (f firewall) checkForwarding(iptables, nft string) error {
	if strings.Contains(iptables, "-P FORWARD DROP") {
		return fmt.Errorf(`%s drops forwarded packets, so pods would reach nothing; run "%[1]s -P FORWARD ACCEPT", `+
			`and keep it so with Docker's setting ip-forward-no-drop, or "ufw default allow routed"`, f.iptables)
	}
	if rule := lastResort.FindString(iptables); rule != "" {
		return fmt.Errorf("the %s rule %q stops the packets of pods; delete it, also from the file that brings it back at boot", f.iptables, rule)
	}
	var table, chain string
	for _, match := range nftLine.FindAllStringSubmatch(nft, -1) {
		switch {
		case match[1] != "":
			table = match[1]
		case match[2] != "":
			chain = match[2]
		case !strings.HasPrefix(table, f.otherTables):
			return fmt.Errorf("the nftables chain %s %s drops forwarded packets, so pods would reach nothing; set its policy to accept", table, chain)
		}
	}
	return nil
}
