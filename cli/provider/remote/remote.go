// Package remote holds the machines of a model that are reached by SSH: hosts
// that the operator has, and those that a provider's program makes.
//
// A claim on each machine names its model and number. Nothing is put on a machine
// before the claim, and nothing is taken off one that lacks it.
package remote

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"coven/cli/provider"
	"coven/cli/provider/ssh"
	"coven/shared/agent/api"
	"coven/shared/host"
)

const (
	// SSH is the name of the provider whose machines the operator lists.
	SSH = "ssh"
	// Placement starts a placement that names such a machine.
	Placement = SSH + ":"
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
}

// Provider reaches the remote machines of one model.
type Provider struct {
	cfg Config

	mu      sync.Mutex
	clients map[ssh.Options]*ssh.Client
	// down holds the machines that Probe did not reach.
	down   map[string]bool
	probed bool
}

var _ provider.Provider = (*Provider)(nil)

// Open returns the provider for a model. It touches nothing.
func Open(cfg Config) *Provider {
	return &Provider{cfg: cfg, clients: map[ssh.Options]*ssh.Client{}, down: map[string]bool{}}
}

func (p *Provider) client(r record, acceptNew bool) (*ssh.Client, error) {
	s, err := p.Settings()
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

// Machines lists the machines without asking them. Each counts as running,
// unless Probe has found otherwise.
func (p *Provider) Machines(context.Context) (machines []provider.Machine, err error) {
	records, err := p.records()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range records {
		machines = append(machines, provider.Machine{
			ID: r.ID, Hostname: r.Hostname, Address: r.Address, Running: !p.down[r.ID], Login: Placement + r.Target.String(),
		})
	}
	return machines, err
}

// Find returns the machine that was enrolled as that host.
func (p *Provider) Find(t ssh.Target) (id string, found bool) {
	// What cannot be read here fails the next step too.
	records, _ := p.records()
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

func (p *Provider) clientOf(id string) (*ssh.Client, error) {
	r, err := p.record(id)
	if err != nil {
		return nil, err
	}
	return p.client(r, false)
}

// Dial connects to a port of a machine through that machine's own sshd, so the
// operator needs no other way in. Any other address is dialled directly.
func (p *Provider) Dial(ctx context.Context, to netip.AddrPort, direct api.Dial) (net.Conn, error) {
	records, err := p.records()
	if err != nil {
		return nil, err
	}
	r, found := p.doorTo(to.Addr(), records)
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

// doorTo picks the machine to go through. After Probe any that is up will do, since
// a master that only the operator cannot reach must not pass for a dead one.
func (p *Provider) doorTo(address netip.Addr, records []record) (record, bool) {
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
