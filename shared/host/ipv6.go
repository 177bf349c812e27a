package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// ipv6Settings has a folder for each link, one for the links that are made later, and one for all at once.
const ipv6Settings = "/proc/sys/net/ipv6/conf"

// HasIPv6 reports whether the kernel has IPv6.
func HasIPv6() bool { return Exists(ipv6Settings) }

// ForwardsIPv6 reports whether the machine forwards IPv6 packets.
func ForwardsIPv6() bool { return ipv6Setting("all", "forwarding") == "1" }

// ForwardIPv6 has the machine forward IPv6 packets.
//
// When forwarding is turned on, the kernel deletes the default routes that it learned from router advertisements, and
// ignores later ones, except on links whose accept_ra is 2. So every link that accepts them gets that value first.
func ForwardIPv6() error {
	if ForwardsIPv6() {
		return nil
	}
	links, err := os.ReadDir(ipv6Settings)
	if err != nil {
		return fmt.Errorf("cannot list the IPv6 settings: %w", err)
	}
	for _, l := range links {
		link := l.Name()
		if link == "all" || ipv6Setting(link, "accept_ra") != "1" || ipv6Setting(link, "forwarding") != "0" {
			continue
		}
		// A link that has just been deleted has no route to lose.
		if err := setIPv6(link, "accept_ra", "2"); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return setIPv6("all", "forwarding", "1")
}

func ipv6Setting(link, name string) string {
	return strings.TrimSpace(string(Content(filepath.Join(ipv6Settings, link, name))))
}

func setIPv6(link, name, value string) error {
	return os.WriteFile(filepath.Join(ipv6Settings, link, name), []byte(value), 0o600)
}
