// Package remote holds the machines of a model that are reached by SSH: hosts
// that the operator has, and those that a provider's program makes.
//
// A claim on each machine names its model and number. Nothing is put on a machine
// before the claim, and nothing is taken off one that lacks it.
package remote

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"coven/cli/progress"
	"coven/cli/provider"
	"coven/cli/provider/ssh"
	"coven/shared/agent/api"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/shared/suggest"
)

const (
	// SSH is the name of the provider whose machines the operator lists.
	SSH = "ssh"
	// projectVariable names the cloud project that providers' programs are to use.
	projectVariable = "COVEN_PROVIDER_PROJECT"
	// dialTimeout leaves a call the time to try another master.
	dialTimeout = 12 * time.Second
)

// Config says which model a Provider serves.
type Config struct {
	// Model is the model's name.
	Model string
	// Dir holds the provider's state.
	Dir string
	// Programs is where providers' programs are looked for first.
	Programs string
	// Provider names where the model's new machines come from.
	Provider string
	// Offline asks providers' programs for machines with no way out.
	Offline bool
}

// Provider reaches the remote machines of one model.
type Provider struct {
	Store   Store
	cfg     Config
	plugins plugins

	mu      sync.Mutex
	clients map[ssh.Options]*ssh.Client
	// down holds the machines that Probe did not reach.
	down   map[string]bool
	probed bool
}

var _ provider.Provider = (*Provider)(nil)

// Open returns the provider for a model. It touches nothing.
func Open(cfg Config) *Provider {
	store := Store{model: cfg.Model, dir: cfg.Dir, keyLock: new(sync.Mutex)}
	return &Provider{Store: store, cfg: cfg, plugins: plugins{cfg.Programs, store}, clients: map[ssh.Options]*ssh.Client{}, down: map[string]bool{}}
}

func (p *Provider) client(r record, acceptNew bool) (*ssh.Client, error) {
	s, err := p.Store.Settings()
	if err != nil {
		return nil, err
	}
	o := ssh.Options{Target: r.Target, Config: s.SSHConfig, AcceptNew: acceptNew, Dir: p.cfg.Dir}
	if r.Cloud != "" {
		// The file is this machine's alone, so only one that came with no key is new.
		o.Identity, o.KnownHosts, o.AcceptNew = identityFile, knownHostsFile(r.ID), true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.clients[o] == nil {
		p.clients[o] = ssh.New(o)
	}
	return p.clients[o], nil
}

// Traits allows a first call the time to log in.
func (p *Provider) Traits() provider.Traits {
	direct := func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
		return (&net.Dialer{Timeout: 2 * time.Second}).DialContext(ctx, "tcp", to.String())
	}
	return provider.Traits{
		MastersTimeout: 3 * time.Second, CallTimeout: 15 * time.Second, KeepsConstraints: true,
		Tunnel: func(ctx context.Context, to netip.AddrPort) (net.Conn, error) { return p.Dial(ctx, to, direct) },
	}
}

// CheckHost does nothing, since the machines run elsewhere.
func (*Provider) CheckHost(context.Context, io.Writer) error { return nil }

// Elevate does nothing, since ssh needs no privileges here.
func (*Provider) Elevate(context.Context) (release func(), err error) { return func() {}, nil }

// Build gets only the payload, since the machines bring their own system.
func (*Provider) Build(ctx context.Context, get provider.PayloadFunc, _ progress.Reporter) (provider.Base, error) {
	p, err := get(ctx)
	return provider.Base{Payload: p}, err
}

// SetUp does nothing: a provider's program makes its network with the first machine.
func (*Provider) SetUp(context.Context, provider.Base, spec.Cluster) error { return nil }

// SupplyCeph does nothing, since the machines have package sources of their own.
func (*Provider) SupplyCeph(context.Context, progress.Reporter) error { return nil }

// Subnets lists none, since the machines' network is not Coven's.
func (*Provider) Subnets() []netip.Prefix { return nil }

// SupplyIPv6 does nothing, since the machines get their addresses from their own network.
func (*Provider) SupplyIPv6(context.Context, spec.Cluster) error { return nil }

// Configure stores the model's settings. It comes before any work on the machines.
func (p *Provider) Configure(source provider.Source, constraints map[string]provider.Constraints) error {
	return p.Store.Configure(Settings{
		Provider: p.cfg.Provider, SSHConfig: source.SSHConfig, Project: os.Getenv(projectVariable), Offline: p.cfg.Offline, Constraints: constraints,
	})
}

// Gateway is the loopback address, since the operator's computer is not on the machines' network.
func (*Provider) Gateway() (netip.Addr, error) { return netip.AddrFrom4([4]byte{127, 0, 0, 1}), nil }

// Remedy suggests testing the login.
func (*Provider) Remedy(l ledger.Ledger) string {
	return "to see if SSH gets through, run: " + l.Command("exec --unit "+string(l.Grants[0].Unit)+" true")
}

// Act starts a machine that a program made, or retires a master. Coven has no hold on the power or the network otherwise.
func (p *Provider) Act(ctx context.Context, id string, action provider.Action) error {
	switch action {
	case provider.Start:
		return p.start(ctx, id)
	case provider.Retire:
		return p.retire(ctx, id)
	}
	return fmt.Errorf("machine %s is not a local one; use its own console, or %q", id, suggest.Command(p.cfg.Model, "exec --machine "+id+" -- systemctl reboot"))
}

// Machines lists the machines without asking them. Each counts as running,
// unless Probe has found otherwise.
func (p *Provider) Machines(context.Context) (machines []provider.Machine, err error) {
	records, err := p.Store.records()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range records {
		machines = append(machines, provider.Machine{
			ID: r.ID, Hostname: r.Hostname, Address: r.Address, Running: !p.down[r.ID], Login: provider.HostPrefix + r.Target.String(),
		})
	}
	return machines, err
}

// Find returns the machine that was enrolled as that host.
func (p *Provider) Find(t provider.Target) (id string, found bool) {
	// What cannot be read here fails the next step too.
	records, _ := p.Store.records()
	for _, r := range records {
		if r.Cloud == "" && r.Target.SameHost(t) {
			return r.ID, true
		}
	}
	return "", false
}

// Exec runs cmd on a machine, as ssh.Client.Exec does.
func (p *Provider) Exec(ctx context.Context, id string, cmd provider.Command) error {
	c, err := p.clientOf(id)
	if err != nil {
		return err
	}
	return c.Exec(ctx, cmd)
}

// Attach runs a program on a terminal of a machine, as ssh.Client.Attach does.
func (p *Provider) Attach(ctx context.Context, id string, args []string, in, out *os.File) error {
	c, err := p.clientOf(id)
	if err != nil {
		return err
	}
	return c.Attach(ctx, args, in, out)
}

func (p *Provider) clientOf(id string) (*ssh.Client, error) {
	r, err := p.Store.record(id)
	if err != nil {
		return nil, err
	}
	return p.client(r, false)
}

// Dial connects to a port of a machine through that machine's own sshd, so the
// operator needs no other way in. Any other address is dialled directly.
func (p *Provider) Dial(ctx context.Context, to netip.AddrPort, direct api.Dial) (net.Conn, error) {
	records, err := p.Store.records()
	if err != nil {
		return nil, err
	}
	r, found := p.jumpHost(to.Addr(), records)
	if !found {
		return direct(ctx, to)
	}
	c, err := p.client(r, false)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return c.Pipe(ctx, api.RelayGreeting, "sh", "-c", relayScript, host.BinDir, api.RelayCommand, to.String())
}

// jumpHost picks the machine to go through. After Probe any that is up will do, since
// a master that only the operator cannot reach must not pass for a dead one.
func (p *Provider) jumpHost(address netip.Addr, records []record) (record, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	records = slices.DeleteFunc(records, func(r record) bool { return p.down[r.ID] })
	// A machine that is gone may have left its address to a later one.
	for _, r := range slices.Backward(records) {
		if r.Address == address {
			return r, true
		}
	}
	if !p.probed || len(records) == 0 {
		return record{}, false
	}
	return records[0], true
}
