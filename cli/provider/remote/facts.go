package remote

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"coven/cli/provider/ssh"
	"coven/shared/host"
)

// facts are what facts.sh found.
type facts struct {
	system, arch, hostname string
	systemd                bool
	// skew is how far the host's clock is ahead, at the least.
	skew  time.Duration
	claim claim
	// files lists what is in Coven's folders, and used is the size of the programs' folder.
	files    []string
	used     int64
	programs []string
	// reached is the address at which sshd took the connection, and source that of the default route.
	addresses       []netip.Addr
	reached, source netip.Addr
	// disks are those of the programs and of the state.
	disks []disk
}

type disk struct {
	folder, device string
	free           int64
}

func gather(ctx context.Context, c *ssh.Client) (facts, error) {
	if err := c.Connect(ctx); err != nil {
		return facts{}, err
	}
	before := time.Now()
	out, err := run(ctx, c, sh(factsScript, claimFile, host.Root, host.StateRoot)...)
	if err != nil {
		return facts{}, err
	}
	if !strings.HasPrefix(out, "facts\n") {
		first, _, _ := strings.Cut(out, "\n")
		return facts{}, fmt.Errorf("the shell of %s prints text of its own (%.60q), which would spoil transfers; keep it quiet when it is not interactive", c.Target, first)
	}
	return parseFacts(out, before, time.Now()), nil
}

// parseFacts leaves unset what it cannot read, which the checks then report.
func parseFacts(out string, before, after time.Time) (f facts) {
	address := func(text string) netip.Addr { a, _ := netip.ParseAddr(text); return a.Unmap() }
	number := func(text string) int64 { n, _ := strconv.ParseInt(text, 10, 64); return n }
	for line := range strings.Lines(out) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		words := strings.Fields(value)
		switch {
		case key == "time":
			// The host read its clock at some time between the two, and dropped the fraction.
			at := time.Unix(number(value), 0)
			f.skew = max(at.Sub(after), 0) + min(at.Add(time.Second).Sub(before), 0)
		case key == "system":
			f.system = value
		case key == "arch":
			f.arch = strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64").Replace(value)
		case key == "hostname":
			f.hostname = value
		case key == "connection" && len(words) == 4:
			f.reached = address(words[2])
		case key == "systemd":
			f.systemd = true
		case key == "claim" && len(words) == 3:
			f.claim = claim{words[0], words[1], address(words[2])}
		case key == "file":
			f.files = append(f.files, value)
		case key == "program":
			f.programs = append(f.programs, value)
		case key == "address" && address(value).Is4():
			f.addresses = append(f.addresses, address(value))
		case key == "source":
			f.source = address(value)
		case key == "disk" && len(words) == 4:
			f.disks = append(f.disks, disk{folder: words[3], device: words[2], free: number(words[0]) * number(words[1])})
		case key == "used":
			f.used = number(value) << 10
		}
	}
	return f
}

// address picks the one at which the other machines reach this one.
func (f facts) address(given netip.Addr) (netip.Addr, error) {
	if given.IsValid() {
		// A host without iproute2 lists none. Its ports are still tried at this one.
		if f.addresses != nil && !slices.Contains(f.addresses, given) {
			return given, fmt.Errorf("it has no address %s, but %v; name one of those, since an address behind NAT does not do", given, f.addresses)
		}
		return given, nil
	}
	for _, a := range []netip.Addr{f.reached, f.source} {
		if slices.Contains(f.addresses, a) {
			return a, nil
		}
	}
	if len(f.addresses) == 1 {
		return f.addresses[0], nil
	}
	return netip.Addr{}, fmt.Errorf("cannot tell which IPv4 address the cluster is to use, among %v; add %s=IPV4 to its line in a file for --hosts", f.addresses, keyAddress)
}
