package preflight

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"coven/shared/catalog"
	"coven/shared/host"
)

// Memory checks that the machine has at least that many MiB.
func Memory(mib uint64) Check {
	return Check{Name: "memory", Run: func(context.Context) error {
		var info unix.Sysinfo_t
		if err := unix.Sysinfo(&info); err != nil {
			return fmt.Errorf("cannot read the size of memory: %w", err)
		}
		if have := info.Totalram * uint64(info.Unit) >> 20; have < mib {
			return fmt.Errorf("the machine has %d MiB; give it at least %d", have, mib)
		}
		return nil
	}}
}

// Program checks that a program is on the PATH.
func Program(name, debianPackage string) Check {
	return Check{Name: "program-" + name, Package: debianPackage, Run: func(context.Context) error {
		if _, err := exec.LookPath(name); err != nil {
			return fmt.Errorf("%s is missing; run apt-get install %s", name, debianPackage)
		}
		return nil
	}}
}

// Port checks that a TCP port is free. It passes if ours reports that Coven's own service for the port is installed.
func Port(port uint16, user string, ours func() bool) Check {
	return Check{Name: fmt.Sprint("port-", port), Run: func(ctx context.Context) error {
		if ours() {
			return nil
		}
		l, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint(":", port))
		if err != nil {
			return fmt.Errorf("%s needs the port, and it is in use; stop what \"ss -ltnp sport = %d\" shows", user, port)
		}
		return l.Close()
	}}
}

// NoForeignUnit checks that any systemd service of that name is Coven's.
func NoForeignUnit(name, fix string) Check {
	return Check{Name: "foreign-" + strings.TrimSuffix(name, ".service"), Run: func(context.Context) error {
		if host.OwnsUnit(name) {
			return nil
		}
		for _, dir := range []string{"/etc/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"} {
			if path := filepath.Join(dir, name); host.Exists(path) {
				return fmt.Errorf("%s is not Coven's, and Coven runs its own; %s", path, fix)
			}
		}
		return nil
	}}
}

// Cgroups checks for the controllers that the kubelet uses.
func Cgroups() Check {
	return Check{Name: "cgroups", Run: func(context.Context) error {
		// On cgroup v1 there is no such list, and each controller has a folder.
		list, _ := os.ReadFile("/sys/fs/cgroup/cgroup.controllers")
		var errs []error
		for _, c := range []string{"cpu", "cpuset", "memory", "pids"} {
			if !slices.Contains(strings.Fields(string(list)), c) && !host.Exists("/sys/fs/cgroup/"+c) {
				errs = append(errs, fmt.Errorf("the %s controller is off; boot with cgroup_enable=%[1]s", c))
			}
		}
		return errors.Join(errs...)
	}}
}

// NodeName checks that a host name fits the label kubernetes.io/hostname. Linux allows one character more.
func NodeName(name string) Check {
	return Check{Name: "node-name", Run: func(context.Context) error {
		if len(name) > content.LabelValueMaxLength {
			return fmt.Errorf("the host name has %d characters, and a node's may have %d; run: hostnamectl set-hostname NAME", len(name), content.LabelValueMaxLength)
		}
		return nil
	}}
}

// unrouted are the ranges besides RFC 1918's that providers and VPNs use as private ones.
var unrouted = []netip.Prefix{netip.MustParsePrefix("100.64.0.0/10"), netip.MustParsePrefix("198.18.0.0/15"), netip.MustParsePrefix("240.0.0.0/4")}

// PrivateAddress checks that the address that carries the pod network is private, unless public ones are allowed.
func PrivateAddress(address netip.Addr, allowPublic bool) Check {
	return Check{Name: "public-address", Run: func(context.Context) error {
		if allowPublic || !address.IsGlobalUnicast() || address.IsPrivate() || slices.ContainsFunc(unrouted, func(p netip.Prefix) bool { return p.Contains(address) }) {
			return nil
		}
		return fmt.Errorf("%s is a public address, and the pod network is not encrypted; use a private one, with address=IPV4 in a file for --hosts, "+
			"or set the master's option %s=true if you trust the network between the nodes", address, catalog.OptAllowPublicAddresses)
	}}
}
