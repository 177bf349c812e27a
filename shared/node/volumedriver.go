package node

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/storage"
)

const (
	// StoragePhase is the name of the phase that runs the Ceph driver.
	StoragePhase = "storage"

	addressRecheck = 5 * time.Minute
	dropTimeout    = 90 * time.Second
)

// RunDriver runs one of the driver's commands, and decodes what it prints, if anything.
func RunDriver[Out any](ctx context.Context, stdin []byte, args ...string) (out Out, err error) {
	var stdout, stderr bytes.Buffer
	cmd := host.Command(ctx, host.Bin(storage.Program), args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		// Ceph's libraries log too, so the program's own line is picked out.
		if _, cause, said := strings.Cut("\n"+stderr.String(), "\nERROR "); said {
			cause, _, _ = strings.Cut(cause, "\n")
			return out, errors.New(cause)
		}
		return out, fmt.Errorf("%s %s: %w: %s", storage.Program, args[0], err, host.LastLines(stderr.String(), 1))
	}
	if stdout.Len() > 0 {
		err = json.Unmarshal(stdout.Bytes(), &out)
	}
	return out, err
}

// DriverConfig is the driver's configuration, without its user.
func DriverConfig(l ledger.Ledger, s ledger.Storage) storage.Config {
	return storage.Config{Cluster: l.ClusterID().Short(), Monitors: s.Monitors, Pool: s.Pool, FileSystem: s.FileSystem}
}

// VolumeDriver installs and runs the Ceph CSI driver.
type VolumeDriver struct {
	Self     *agent.Identity
	Replica  *agent.Replica
	Vault    *agent.Vault
	Services *agent.Services
	Packages *agent.Packages
	Jobs     *agent.Jobs
	Log      *slog.Logger

	cephProbe agent.Job[storage.Probe]
}

// Phase is a worker's phase that runs the node's side of the driver.
func (d *VolumeDriver) Phase() phase.Phase {
	return phase.Phase{
		Name: StoragePhase, Summary: "With Ceph: install its libraries and run the volume driver", NonBlocking: true,
		Run: func(ctx context.Context, p *phase.Pass) error {
			if err := errors.Join(d.Vault.Prune(p), d.Prepare(ctx, p)); err != nil || p.View.Storage == nil {
				return err
			}
			return d.RunNode(ctx, p)
		},
	}
}

// Prepare makes the driver able to run, or takes it away if there is no Ceph.
func (d *VolumeDriver) Prepare(ctx context.Context, p *phase.Pass) error {
	if p.View.Storage == nil {
		p.Record.Ceph = nil
		if err := d.remove(ctx, p); err != nil || !p.View.UsesCeph() {
			return err
		}
	}
	switch {
	case host.Exists(host.Bin(storage.Program)):
		return d.Packages.Ensure(ctx, p, storage.ClientPackages())
	case p.View.Juju:
		return phase.Blocked("the charm holds no %s; pack it with \"make ceph charms\", and refresh", storage.Program)
	}
	return phase.Blocked("this machine lacks %s; copy it with: %s", storage.Program, p.View.Command("wait"))
}

// RunNode runs the side of the driver that mounts volumes.
func (d *VolumeDriver) RunNode(ctx context.Context, p *phase.Pass) error {
	var bag relation.CephBag
	if p.Record.Ceph != nil {
		bag = *p.Record.Ceph
	}
	defer func() { p.Record.Ceph = new(bag) }()
	if fence := p.View.FenceOn(p.Self); fence.Compare(bag.Dropped) > 0 {
		if err := unmountVolumes(ctx, p, "drop", "drop every Ceph mount, since the node is fenced"); err != nil {
			return err
		}
		bag.Dropped = fence
	}
	digest, err := d.configure(ctx, p, storage.NodeConfig, p.View.Storage.Node)
	if err != nil {
		return err
	}
	probe := d.cephProbe.Poll(ctx, d.Jobs, p, digest, addressRecheck, func(ctx context.Context) (storage.Probe, error) {
		return RunDriver[storage.Probe](ctx, nil, "probe", "--config", storage.NodeConfig)
	})
	switch {
	case probe.Known && probe.Err == nil:
		bag.Address, bag.Clients = probe.Value.Address, fmt.Sprintf("RBD by %s, CephFS by %s", probe.Value.RBD, probe.Value.CephFS)
	case bag.Address.IsValid():
		// The node's address is known from an earlier probe. The leading master reports a Ceph that is down.
	case probe.Err != nil:
		return phase.Blocked("%v", probe.Err)
	default:
		// A node that the masters could not fence must mount nothing.
		return phase.Waiting("waiting for Ceph's first answer")
	}
	p.PrependMessage(bag.Clients)
	if err := d.keepRunning(ctx, p, storage.NodeService, "node", storage.NodeConfig, "--socket", storage.NodeSocket, "--registration", storage.RegistrationSocket); err != nil {
		return err
	}
	reportMounts(p, &bag, storage.ReadMounts(storage.MountsDir), podLogFolders)
	return nil
}

// RunController runs the side of the driver that makes volumes, and returns
// the digest of its configuration.
func (d *VolumeDriver) RunController(ctx context.Context, p *phase.Pass) (digest string, err error) {
	if digest, err = d.configure(ctx, p, storage.ControllerConfig, p.View.Storage.Controller); err != nil {
		return "", err
	}
	return digest, d.keepRunning(ctx, p, storage.ControllerService, "controller", storage.ControllerConfig, "--socket", storage.ControllerSocket)
}

func (d *VolumeDriver) configure(ctx context.Context, p *phase.Pass, path string, user ledger.CephUser) (digest string, err error) {
	config := DriverConfig(p.View.Ledger, *p.View.Storage)
	config.User, config.Node = user.Name, p.Self.Node
	if config.Key, err = d.Vault.Fetch(ctx, p, user.Key); err != nil {
		return "", err
	}
	file, err := host.Stored(path, config)
	if err != nil {
		return "", err
	}
	return host.Digest(file.Data), p.Write(file)
}

// keepRunning restarts the driver for a new program too, which disturbs no volume.
func (d *VolumeDriver) keepRunning(ctx context.Context, p *phase.Pass, unit, side, config string, args ...string) error {
	program, err := os.Stat(host.Bin(storage.Program))
	if err != nil {
		return err
	}
	return keepService(ctx, p, d.Services, host.Service{
		Name:        unit,
		Description: "Ceph volume driver, " + side + " side",
		Command:     append([]string{host.Bin(storage.Program), side, "--config", config}, args...),
		Settings:    []host.Setting{{Name: "Type", Value: "notify"}, {Name: "X-Program-Modified", Value: fmt.Sprint(program.ModTime().UnixNano())}},
	}, "", config)
}

// unmountVolumes takes "drop", which discards what is not written, or "release", which flushes it if it can.
func unmountVolumes(ctx context.Context, p *phase.Pass, command, what string) error {
	return p.Change(what, func() error {
		ctx, cancel := context.WithTimeout(ctx, dropTimeout)
		defer cancel()
		_, err := RunDriver[struct{}](ctx, nil, command)
		return err
	})
}

// remove takes the driver off the machine. It leaves the distribution's packages, which others may have come to use.
func (d *VolumeDriver) remove(ctx context.Context, p *phase.Pass) error {
	for _, name := range []string{storage.ControllerService, storage.NodeService} {
		if !host.Exists(host.UnitPath(name)) {
			continue
		}
		if err := p.Change("stop "+name, func() error { return d.Services.Systemd.Stop(ctx, name) }); err != nil {
			return err
		}
		if name == storage.NodeService {
			if err := unmountVolumes(ctx, p, "release", "unmount what is left of Ceph's volumes"); err != nil {
				return err
			}
		}
		if err := p.Remove(host.WantsPath(name), host.UnitPath(name)); err != nil {
			return err
		}
	}
	return p.Remove(storage.NodeConfig, storage.ControllerConfig, storage.NodeSocket, storage.RegistrationSocket)
}

// leave removes the driver and tells the masters, who then lift the unit's fence.
func (d *VolumeDriver) leave(ctx context.Context, p *phase.Pass) error {
	if err := d.remove(ctx, p); err != nil || d.Self.Client == nil {
		return err
	}
	if v := d.Replica.View(); v.IsRevoked(d.Self.Name) && len(v.Fences) > 0 {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		if _, err := api.AskMasters(v, func(master api.Peer) (struct{}, error) { return d.Self.Client.Cleaned(ctx, master) }); err != nil {
			d.Log.Warn("cannot tell the masters that the mounts are gone; if the unit is fenced, run the unfence action", "error", err)
		}
	}
	return nil
}
