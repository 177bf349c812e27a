package network

import (
	"strings"

	"coven/shared/host"
)

// RunsNetworkd reports whether systemd-networkd has run since the machine booted.
func RunsNetworkd() bool { return host.Exists("/run/systemd/netif/state") }

// NetworkdFiles keep systemd-networkd off the pod network. By default, each time that it
// starts, it deletes the routing rules and routes that it did not make, and takes
// over every link that a wildcard in the machine's own files matches.
func NetworkdFiles() []host.File {
	// The bridge plugin names a pod's link with eight hexadecimal digits.
	podLinks := "veth" + strings.Repeat("[0-9a-f]", 8)
	return []host.File{
		host.Public("/etc/systemd/networkd.conf.d/coven.conf", []byte("[Network]\nManageForeignRoutes=no\nManageForeignRoutingPolicyRules=no\n")),
		host.Public("/etc/systemd/network/00-coven.network", []byte("[Match]\nName=coven-* "+podLinks+"\n\n[Link]\nUnmanaged=yes\n")),
	}
}
