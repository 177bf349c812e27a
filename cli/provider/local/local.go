// Package local makes machines on this host: system containers, run by runc,
// with systemd as PID 1.
//
// The caller runs as the user. Each privileged step is a request, served in
// process for root and by a helper under sudo for anyone else. A step records
// what it is about to make before making it, so Destroy can follow any failure.
package local

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"

	"coven/cli/provider"
	"coven/shared/ledger"
	"coven/templates/metallb"
)

// Config says which model a Provider serves.
type Config struct {
	// Model is the model's name, for messages.
	Model string
	// Dir holds the provider's state and the machines' disks.
	Dir string
	// Home and Cache are COVEN_HOME and COVEN_CACHE.
	Home, Cache string
	// Offline gives machines no way out of the host. Prepare records it, and it
	// then holds for the life of the model.
	Offline bool
	// Helper is the command that reaches HelperMain. Nil means this executable
	// followed by HelperCommand.
	Helper []string
}

// Setup is what a model needs before its first machine.
type Setup struct {
	// Image is an archive from BuildImage.
	Image string `json:"image"`
	// Runc is a static runc. The model keeps a copy.
	Runc string `json:"runc"`
	// Avoid lists ranges that the machines' subnet must not overlap.
	Avoid []netip.Prefix `json:"avoid"`
}

// Provider runs the machines of one model.
type Provider struct{ cfg Config }

var _ provider.Provider = (*Provider)(nil)

// Open returns the provider for a model. It touches nothing.
func Open(cfg Config) *Provider { return &Provider{cfg: cfg} }

// Prepare unpacks the image and sets up the model's network. It comes before
// Create, and is safe to repeat.
func (p *Provider) Prepare(ctx context.Context, setup Setup) (err error) {
	defer func() { err = wrap("prepare the machines of model "+p.cfg.Model, err) }()
	if setup.Image == "" || setup.Runc == "" {
		return errors.New("both a machine image and runc are needed")
	}
	if setup.Image, err = filepath.Abs(setup.Image); err != nil {
		return err
	}
	if err := p.store().create(setup.Runc); err != nil {
		return err
	}
	return p.call(ctx, request{Op: opPrepare, Offline: p.cfg.Offline, Setup: setup}, streams{})
}

// Gateway returns the host's address on the model's network.
func (p *Provider) Gateway() (netip.Addr, error) {
	m, err := p.store().model()
	if err != nil {
		return netip.Addr{}, wrap("find the gateway of model "+p.cfg.Model, err)
	}
	return m.gateway(), nil
}

// Subnets lists those of the model's network. There are none before Prepare, and a damaged record is for the other methods to report.
func (p *Provider) Subnets() []netip.Prefix {
	m, _ := p.store().model()
	return slices.DeleteFunc([]netip.Prefix{m.Subnet, m.Subnet6}, func(subnet netip.Prefix) bool { return !subnet.IsValid() })
}

// Tag returns the random text that is part of the name of every link, firewall
// table, cgroup and runtime folder of the model.
func (p *Provider) Tag() (string, error) {
	m, err := p.store().model()
	if err != nil {
		return "", wrap("find the tag of model "+p.cfg.Model, err)
	}
	return m.Tag, nil
}

// Preload is what a machine has beyond the image.
type Preload struct {
	Layer Layer `json:"layer,omitzero"`
	// Favoured gives the machine a larger share of the host's processors when they are all busy.
	Favoured bool `json:"favoured,omitzero"`
}

// Create starts a new machine and returns once its systemd takes commands.
func (p *Provider) Create(ctx context.Context, req provider.Request, preload Preload) (provider.Machine, error) {
	return p.create(ctx, req, preload, nil)
}

// create is Create for a machine that must get none of the reserved addresses.
func (p *Provider) create(ctx context.Context, req provider.Request, preload Preload, reserved metallb.Pool) (_ provider.Machine, err error) {
	defer func() { err = wrap("create machine "+req.ID, err) }()
	if err := errors.Join(checkID(req.ID), provider.CheckHostname(req.Hostname)); err != nil {
		return provider.Machine{}, err
	}
	if _, err := p.store().model(); err != nil {
		return provider.Machine{}, err
	}
	if err := p.call(ctx, request{Op: opCreate, ID: req.ID, Hostname: req.Hostname, Reserved: reserved, Preload: preload}, streams{}); err != nil {
		return provider.Machine{}, err
	}
	mc, err := p.store().machine(req.ID)
	if err != nil {
		return provider.Machine{}, err
	}
	return mc.public(), nil
}

// Machines lists the model's machines in the order of their numbers. It needs
// no privileges.
func (p *Provider) Machines(context.Context) ([]provider.Machine, error) {
	records, err := p.store().machines()
	if err != nil {
		return nil, wrap("list the machines of model "+p.cfg.Model, err)
	}
	list := make([]provider.Machine, len(records))
	for i, mc := range records {
		list[i] = mc.public()
	}
	return list, nil
}

// Exec runs cmd on a machine. When ctx ends, so does the command's process
// group. A Read of cmd.Stdin that blocks may outlast the call.
func (p *Provider) Exec(ctx context.Context, id string, cmd provider.Command) error {
	if len(cmd.Args) == 0 {
		return fmt.Errorf("cannot run a command on machine %s: the command is empty", id)
	}
	err := p.onMachine(ctx, request{Op: opExec, ID: id, Args: cmd.Args}, streams{cmd.Stdin, cmd.Stdout, cmd.Stderr})
	if exit, ok := errors.AsType[*provider.ExitError](err); ok {
		return exit
	}
	return wrap(fmt.Sprintf("run %s on machine %s", cmd.Args[0], id), err)
}

// Act does every action. Start keeps a machine's address and disk, also after the host has
// rebooted. Isolate cuts it off from all others and from the host, until Heal and across
// restarts, but Exec still works. Retire cuts its power, as Kill does.
func (p *Provider) Act(ctx context.Context, id string, action provider.Action) error {
	if action == provider.Retire {
		action = provider.Kill
	}
	return p.act(ctx, operation(action), id)
}

// Remedy suggests starting the machines, which a reboot of the host stops.
func (*Provider) Remedy(l ledger.Ledger) string {
	return "if the machines are stopped, run: " + l.Command("machine start --all")
}

// Remove deletes a machine with its disk. A missing machine is no error.
func (p *Provider) Remove(ctx context.Context, id string) error {
	if err := p.act(ctx, opRemove, id); !errors.Is(err, errNoMachine) {
		return err
	}
	return nil
}

// Destroy removes all that the provider made for the model, and Dir itself if
// nothing else is in it.
func (p *Provider) Destroy(ctx context.Context) error {
	var err error
	if p.store().untouchedByRoot() {
		err = p.store().erase()
	} else {
		err = p.call(ctx, request{Op: opDestroy}, streams{})
	}
	return wrap("destroy the machines of model "+p.cfg.Model, err)
}

func (p *Provider) store() store { return store(p.cfg.Dir) }

func (p *Provider) act(ctx context.Context, op operation, id string) error {
	return wrap(fmt.Sprintf("%s machine %s", op, id), p.onMachine(ctx, request{Op: op, ID: id}, streams{}))
}

// onMachine refuses an unknown machine before sudo is troubled.
func (p *Provider) onMachine(ctx context.Context, req request, s streams) error {
	if _, err := p.store().machine(req.ID); err != nil {
		return err
	}
	return p.call(ctx, req, s)
}

func (p *Provider) call(ctx context.Context, req request, s streams) (err error) {
	if req.Dir, err = filepath.Abs(p.cfg.Dir); err != nil {
		return err
	}
	return asRoot(ctx, p.cfg.Helper, req, s)
}

func wrap(doing string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot %s: %w", doing, err)
}
