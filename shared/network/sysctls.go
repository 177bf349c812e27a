package network

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"coven/shared/catalog"
	"coven/shared/host"
)

// sysctl is a kernel setting. All of them belong to the network namespace, so a
// machine that shares its kernel changes nothing for its host.
type sysctl struct{ name, value string }

var (
	ipForward = sysctl{"net.ipv4.ip_forward", "1"}
	// Replies from a Service's pod on the same bridge must pass kube-proxy's rules.
	bridgeFilter  = sysctl{"net.bridge.bridge-nf-call-iptables", "1"}
	bridgeFilter6 = sysctl{"net.bridge.bridge-nf-call-ip6tables", "1"}
	// A node answers pods through the tunnel from its own address, which strict
	// reverse-path filtering expects on the uplink.
	looseTunnel = sysctl{"net.ipv4.conf." + tunnelName + ".rp_filter", "2"}
)

// loadBridgeFilter is needed after each boot, since nothing loads this module on demand.
var loadBridgeFilter = Change{What: "load the kernel module br_netfilter", Do: func(ctx context.Context) error {
	return host.Run(ctx, "modprobe", "br_netfilter")
}}

var forwardIPv6 = syscallChange("turn on IPv6 forwarding, and keep accepting router advertisements", host.ForwardIPv6)

func planSysctls(c Config) ([]Change, error) {
	var changes []Change
	wanted := []sysctl{ipForward, bridgeFilter}
	// Even in an IPv4 cluster, pods could get round a policy by their link-local IPv6 addresses.
	if c.dualStack() || c.Policies {
		wanted = append(wanted, bridgeFilter6)
	}
	if c.dualStack() && !host.ForwardsIPv6() {
		changes = append(changes, forwardIPv6)
	}
	for _, s := range wanted {
		holds, err := s.isSet()
		switch {
		case s != ipForward && errors.Is(err, fs.ErrNotExist):
			switch {
			case c.Backend == catalog.NoBackend:
				// The operator's own network may have no bridge.
			case host.InContainer():
				return nil, fmt.Errorf("cannot set %s: the kernel module br_netfilter is not loaded; on the host, run modprobe br_netfilter and list it in /etc/modules-load.d", s.name)
			case s == bridgeFilter:
				changes = append(changes, loadBridgeFilter, s.set())
			default:
				changes = append(changes, s.set())
			}
		case err != nil:
			return nil, err
		case !holds:
			changes = append(changes, s.set())
		}
	}
	return changes, nil
}

func (s sysctl) path() string {
	return filepath.Join("/proc/sys", strings.ReplaceAll(s.name, ".", "/"))
}

func (s sysctl) isSet() (bool, error) {
	data, err := os.ReadFile(s.path())
	if err != nil {
		return false, fmt.Errorf("cannot read %s: %w", s.name, err)
	}
	return strings.TrimSpace(string(data)) == s.value, nil
}

func (s sysctl) set() Change {
	return syscallChange(fmt.Sprintf("set %s to %s", s.name, s.value), func() error {
		return os.WriteFile(s.path(), []byte(s.value), 0o600)
	})
}
