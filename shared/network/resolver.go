package network

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"strings"
)

// Resolver is the path of a resolv.conf that pods can use, or "" if the machine has
// none. Inside a pod a loopback stub is the pod itself, and CoreDNS would loop on it.
func Resolver() (string, error) {
	return firstResolver("/etc/resolv.conf", "/run/systemd/resolve/resolv.conf")
}

func firstResolver(paths ...string) (string, error) {
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("cannot read the machine's name servers: %w", err)
		}
		if servesPods(string(data)) {
			return path, nil
		}
	}
	return "", nil
}

// servesPods is false for a file with no server too, since that means loopback.
func servesPods(conf string) bool {
	found := false
	for line := range strings.Lines(conf) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(line)
		if len(fields) < 2 || fields[0] != "nameserver" {
			continue
		}
		server, err := netip.ParseAddr(fields[1])
		if err != nil {
			continue
		}
		if server.IsLoopback() || server.IsUnspecified() {
			return false
		}
		found = true
	}
	return found
}
