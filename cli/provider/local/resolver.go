package local

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
)

// resolverFiles are the host's own, then the lists behind the usual local stubs.
var resolverFiles = []string{
	"/etc/resolv.conf",
	"/run/systemd/resolve/resolv.conf",
	"/run/NetworkManager/no-stub-resolv.conf",
	"/run/dnsmasq/resolv.conf",
}

// nameServers returns the servers of the first file with any that a machine
// can reach, which rules out loopback and IPv6.
func nameServers(files []string) []netip.Addr {
	var servers []netip.Addr
	for _, file := range files {
		data, _ := os.ReadFile(file) // Most hosts have only some of them.
		for line := range strings.Lines(string(data)) {
			fields := strings.Fields(line)
			if len(fields) < 2 || fields[0] != "nameserver" {
				continue
			}
			if addr, err := netip.ParseAddr(fields[1]); err == nil && addr.Is4() && !addr.IsLoopback() && !addr.IsUnspecified() {
				servers = append(servers, addr)
			}
		}
		if len(servers) > 0 {
			break
		}
	}
	const resolverLimit = 3
	return servers[:min(len(servers), resolverLimit)]
}

// writeResolver runs at each boot, since a laptop moves between networks.
func (h host) writeResolver(mc machine) error {
	// CoreDNS needs some server that is not loopback. The host refuses at once
	// what nothing there answers, which spares an offline machine the timeouts.
	servers := []netip.Addr{h.m.gateway()}
	if found := nameServers(resolverFiles); !h.m.Offline && len(found) > 0 {
		servers = found
	}
	var text []byte
	for _, server := range servers {
		text = fmt.Appendf(text, "nameserver %s\n", server)
	}
	// The machine may have put links here, which must not lead into the host.
	root, err := os.OpenRoot(filepath.Join(h.store.disk(mc.ID), "root"))
	if err != nil {
		return err
	}
	defer closeQuietly(root)
	const name = "etc/resolv.conf"
	return errors.Join(root.RemoveAll(name), root.WriteFile(name, text, 0o644), root.Chmod(name, 0o644))
}
