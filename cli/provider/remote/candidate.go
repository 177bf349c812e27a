package remote

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"coven/cli/provider"
	"coven/cli/provider/ssh"
	"coven/shared/host"
)

const (
	// maxSkew keeps any two machines well within the five minutes by which certificates are backdated.
	maxSkew = 30 * time.Second
	// stateBytes is what the agents' own check wants free for images and data.
	stateBytes = 2 << 30
)

// Needs are what a machine must offer.
type Needs struct {
	Arch string
	// Bytes is the size of what is to be copied to it.
	Bytes int64
	Node  bool
}

// Candidate is a machine that has been looked at, and not changed.
type Candidate struct {
	record record
	facts  facts
	client *ssh.Client
	tag    string
	// addressErr says why it has no address.
	addressErr error
}

// reach logs in to a machine and looks at it, after having it made if the order
// says so. It changes nothing on a host. progress takes a program's lines.
func (p *Provider) reach(ctx context.Context, o provider.Order, progress func(string)) (*Candidate, error) {
	s, err := p.Store.Settings()
	if err != nil {
		return nil, err
	}
	c := &Candidate{record: record{ID: o.ID, Target: o.Target, Address: o.Address}, tag: s.Tag}
	switch {
	case o.Cloud != "":
		c.record, err = p.create(ctx, o, progress)
	case o.Target == provider.Target{}:
		c.record, err = p.Store.record(o.ID)
	}
	if err != nil {
		return nil, err
	}
	if c.client, err = p.client(c.record, o.AcceptNew); err != nil {
		return nil, err
	}
	if o.Cloud != "" {
		progress("waiting for " + c.record.Target.String() + " to boot")
		c.facts, err = awaitBoot(ctx, c.client)
	} else {
		c.facts, err = gather(ctx, c.client)
	}
	c.record.Hostname = c.facts.hostname
	c.record.Address, c.addressErr = c.facts.address(c.record.Address)
	return c, err
}

func (c *Candidate) String() string { return c.record.Target.String() }

// Address is the one that the cluster will use.
func (c *Candidate) Address() netip.Addr { return c.record.Address }

// Node is the name that its node would have.
func (c *Candidate) Node() string { return strings.ToLower(c.record.Hostname) }

// Lacks is how much of files of that size is yet to be copied, going by what an earlier try left.
func (c *Candidate) Lacks(bytes int64) int64 { return max(bytes-c.facts.used, 0) }

// Faults lists what keeps Coven off the machine, each with its fix.
func (c *Candidate) Faults(needs Needs) (faults []string) {
	f := c.facts
	fault := func(format string, args ...any) { faults = append(faults, fmt.Sprintf(format, args...)) }
	if f.system != "Linux" || !f.systemd {
		return []string{"it does not run Linux with systemd; use a machine that does"}
	}
	if f.arch != needs.Arch {
		fault("it is %s, and the agents and payload are for %s; use machines of that kind, or run coven's %[1]s release on an %[1]s host", f.arch, needs.Arch)
	}
	if c.addressErr != nil {
		fault("%v", c.addressErr)
	}
	switch {
	case f.claim.tag == c.tag && f.claim.id != c.record.ID:
		fault("it is machine %s of this model, under another name, or was that; if \"coven status\" shows no unit on it, %s", f.claim.id, byHand)
	case f.claim.tag != c.tag && f.files != nil:
		fault("it holds %s, of another model; destroy that model, or %s", f.files[0], byHand)
	}
	if f.skew.Abs() > maxSkew {
		side := "ahead of"
		if f.skew < 0 {
			side = "behind"
		}
		fault("its clock is %s %s this computer's, and certificates depend on it; on the one that is wrong, run: timedatectl set-ntp true", f.skew.Abs().Round(time.Second), side)
	}
	if name := c.Node(); needs.Node && (len(content.IsDNS1123Subdomain(name)) > 0 || strings.HasPrefix(name+".", "localhost.")) {
		fault("its host name %q cannot name a node; run: hostnamectl set-hostname NAME, with letters, digits and '-'", f.hostname)
	}
	if !slices.Contains(f.programs, "sha256sum") {
		fault("it has no sha256sum; install coreutils")
	}
	if len(f.disks) == 2 {
		programs, state, want := f.disks[0], f.disks[1], c.Lacks(needs.Bytes)
		if programs.device == state.device && needs.Node {
			want += stateBytes
		}
		if programs.free < want {
			fault("%s has %d MiB free; make room for at least %d", programs.folder, programs.free>>20, want>>20+1)
		}
	}
	return faults
}

// installers has the commands that install the packages which follow them, by the program that each needs.
var installers = []struct {
	program string
	command []string
}{
	{"apt-get", sh(aptInstallScript)},
	{"dnf", []string{"dnf", "-q", "-y", "install"}},
	{"zypper", []string{"zypper", "-q", "-n", "install"}},
}

// installer returns the packages that the machine lacks, which are those given and what
// copying files needs, and the command that installs them. Both are nil if nothing is missing.
func (c *Candidate) installer(packages []string) (names, command []string, err error) {
	if names = packages; !slices.Contains(c.facts.programs, "tar") {
		names = append(slices.Clone(names), "tar")
	}
	if len(names) == 0 {
		return nil, nil, nil
	}
	for _, in := range installers {
		if slices.Contains(c.facts.programs, in.program) {
			return names, slices.Concat(in.command, names), nil
		}
	}
	return names, nil, errors.New("it lacks " + strings.Join(names, ", ") + ", and has no apt-get, dnf or zypper; install that yourself")
}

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
