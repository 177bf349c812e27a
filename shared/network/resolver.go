package network

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"
)

// maxNameServers is how many of a file's servers the kubelet passes on to a pod.
const maxNameServers = 3

// Resolver says where pods get the machine's name servers from.
type Resolver struct {
	// Path is a file of the machine that the kubelet can use as it is.
	Path string
	// Text is set instead of Path if a file needs the servers that pods cannot reach removed from it.
	Text string
	// Reachable is false if a pod can reach none of the machine's servers.
	Reachable bool
}

// FindResolver picks name servers that pods can reach. Pods have only IPv4. A loopback address would be the pod
// itself, and CoreDNS would forward to itself in a loop.
func FindResolver() (Resolver, error) {
	var files []resolvConf
	for _, path := range []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"} {
		data, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Resolver{}, fmt.Errorf("cannot read the machine's name servers: %w", err)
		}
		files = append(files, parseResolvConf(path, string(data)))
	}
	return chooseResolver(files), nil
}

type resolvConf struct {
	path    string
	servers []netip.Addr
	// forPods is the text without the servers that pods cannot reach.
	forPods string
}

func parseResolvConf(path, text string) resolvConf {
	c := resolvConf{path: path}
	for line := range strings.Lines(text) {
		setting, _, _ := strings.Cut(line, "#")
		if fields := strings.Fields(setting); len(fields) > 1 && fields[0] == "nameserver" {
			server, err := netip.ParseAddr(fields[1])
			if err != nil {
				continue
			}
			if c.servers = append(c.servers, server); !podsReach(server) {
				continue
			}
		}
		c.forPods += line
	}
	return c
}

func isLocal(server netip.Addr) bool { return server.IsLoopback() || server.IsUnspecified() }

func podsReach(server netip.Addr) bool { return server.Is4() && !isLocal(server) }

// mayLoop reports whether the file names a loopback server. A file with no server defaults to loopback.
func (c resolvConf) mayLoop() bool {
	return len(c.servers) == 0 || slices.ContainsFunc(c.servers, isLocal)
}

func chooseResolver(files []resolvConf) Resolver {
	for _, c := range files {
		if !c.mayLoop() && slices.ContainsFunc(c.servers[:min(len(c.servers), maxNameServers)], podsReach) {
			return Resolver{Path: c.path, Reachable: true}
		}
	}
	for _, c := range files {
		if slices.ContainsFunc(c.servers, podsReach) {
			return Resolver{Text: c.forPods, Reachable: true}
		}
	}
	// Pods on the machine's own network can still use servers that have only IPv6.
	for _, c := range files {
		if !c.mayLoop() {
			return Resolver{Path: c.path}
		}
	}
	return Resolver{}
}
