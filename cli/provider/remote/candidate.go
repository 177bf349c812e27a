package remote

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"coven/cli/provider"
	"coven/cli/provider/ssh"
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
