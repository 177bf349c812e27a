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

// FindResolver picks name servers that pods can reach. A loopback address would be the pod
// itself, and CoreDNS would forward to itself in a loop.
func FindResolver(dualStack bool) (Resolver, error) {
	var files []resolvConf
	for _, path := range []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"} {
		data, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Resolver{}, fmt.Errorf("cannot read the machine's name servers: %w", err)
		}
		files = append(files, parseResolvConf(path, string(data)))
	}
	return chooseResolver(files, dualStack), nil
}

type resolvConf struct {
	path, text string
	servers    []netip.Addr
}

func parseResolvConf(path, text string) resolvConf {
	c := resolvConf{path: path, text: text}
	for line := range strings.Lines(text) {
		if server, _ := parseServer(line); server.IsValid() {
			c.servers = append(c.servers, server)
		}
	}
	return c
}

// parseServer reports whether a line names a server. The address is not valid if it cannot be read.
func parseServer(line string) (server netip.Addr, named bool) {
	setting, _, _ := strings.Cut(line, "#")
	fields := strings.Fields(setting)
	if len(fields) < 2 || fields[0] != "nameserver" {
		return server, false
	}
	server, _ = netip.ParseAddr(fields[1])
	return server, true
}

// only returns the text without the servers that pods cannot reach.
func (c resolvConf) only(reached func(netip.Addr) bool) (text string) {
	for line := range strings.Lines(c.text) {
		if server, named := parseServer(line); !named || reached(server) {
			text += line
		}
	}
	return text
}

func isLocal(server netip.Addr) bool { return server.IsLoopback() || server.IsUnspecified() }

func reachedByIPv4(server netip.Addr) bool { return server.Is4() && !isLocal(server) }

// reachedByIPv6 is false for a link-local server, which is on the node's link and not on the pod's.
func reachedByIPv6(server netip.Addr) bool { return server.Is6() && server.IsGlobalUnicast() }

// mayLoop reports whether the file names a loopback server. A file with no server defaults to loopback.
func (c resolvConf) mayLoop() bool {
	return len(c.servers) == 0 || slices.ContainsFunc(c.servers, isLocal)
}

// chooseResolver prefers IPv4 servers even with dual stack, since pods from before the cluster gained IPv6 reach no other.
func chooseResolver(files []resolvConf, dualStack bool) Resolver {
	if r := reachableResolver(files, reachedByIPv4); r.Reachable {
		return r
	}
	if r := reachableResolver(files, reachedByIPv6); r.Reachable && dualStack {
		return r
	}
	// Pods on the machine's own network can still use servers that have only IPv6.
	for _, c := range files {
		if !c.mayLoop() {
			return Resolver{Path: c.path}
		}
	}
	return Resolver{}
}

func reachableResolver(files []resolvConf, reached func(netip.Addr) bool) Resolver {
	for _, c := range files {
		if !c.mayLoop() && slices.ContainsFunc(c.servers[:min(len(c.servers), maxNameServers)], reached) {
			return Resolver{Path: c.path, Reachable: true}
		}
	}
	for _, c := range files {
		if slices.ContainsFunc(c.servers, reached) {
			return Resolver{Text: c.only(reached), Reachable: true}
		}
	}
	return Resolver{}
}
