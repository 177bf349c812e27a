package agent

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/format"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/network"
	"coven/shared/relation"
)

func (p *program) identifyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "identify",
		Short: "Make the unit's key pair if there is none, and print what a grant needs",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			id, err := p.unit.identify(cmd.Context())
			if err != nil {
				return err
			}
			return json.NewEncoder(cmd.OutOrStdout()).Encode(id)
		},
	}
}

func (u *Unit) identify(ctx context.Context) (id api.Identity, err error) {
	if e, err := host.Load[enrolment](u.Path(enrolmentFile)); err == nil {
		return id, fmt.Errorf("this machine is still %s of a model; remove that unit, or run %s uninstall", e.Unit, u.Role.Agent())
	} else if errors.Is(err, format.ErrNewer) {
		return id, err
	}
	if err = u.loadKey(); errors.Is(err, fs.ErrNotExist) {
		if _, u.key, err = ed25519.GenerateKey(nil); err == nil {
			err = errors.Join(os.MkdirAll(host.StateRoot, 0o755), os.MkdirAll(u.Path(), 0o700), host.Save(u.Path(keyFile), u.key.Seed()))
		}
	}
	if err != nil {
		return id, err
	}
	id.Key = ledger.KeyOf(u.key)
	if id.Hostname, err = os.Hostname(); err != nil {
		return id, fmt.Errorf("cannot read the host name: %w", err)
	}
	id.Networks, err = network.HostNetworks(ctx)
	return id, err
}

func (p *program) installCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "install",
		Short: "Read a grant and the spec from standard input, and start the agent's systemd unit",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var in api.Installation
			if err := json.NewDecoder(cmd.InOrStdin()).Decode(&in); err != nil {
				return fmt.Errorf("cannot read the installation from standard input: %w", err)
			}
			return p.unit.Install(cmd.Context(), in)
		},
	}
}

// Install stores the unit's grant and ledger, and starts its agent.
// It is safe to repeat.
func (u *Unit) Install(ctx context.Context, in api.Installation) error {
	if err := u.loadKey(); err != nil {
		return fmt.Errorf("cannot install before %s identify has run: %w", u.Role.Agent(), err)
	}
	current, err := ledger.Open(in.ModelKey, in.Ledger)
	if err != nil {
		return fmt.Errorf("cannot install: %w", err)
	}
	if g, _ := current.Grant(in.Unit); g.Key != ledger.KeyOf(u.key) || g.Role != u.Role {
		return fmt.Errorf("cannot install: %s is not granted to this machine's %s key", in.Unit, u.Role)
	}
	// An installed unit keeps its state: an older ledger could let it found the cluster again.
	if !host.Exists(u.Path(enrolmentFile)) {
		if in.ModelSeed != nil {
			err = host.Save(u.Path(SecretsFile), api.Secrets{ModelSeed: in.ModelSeed})
		}
		if err = errors.Join(err, u.Vault.Put(in.Secrets), host.Save(u.Path(ledgerFile), in.Ledger)); err != nil {
			return err
		}
		if err := host.Save(u.Path(enrolmentFile), enrolment{in.Unit, in.ModelKey, in.GossipKey}); err != nil {
			return err
		}
	}
	s := u.service()
	if _, err := u.Services.Install(ctx, &phase.Pass{Announce: func(string, string) {}}, s); err != nil {
		return err
	}
	return u.Services.Systemd.Start(ctx, s.Name)
}

func (u *Unit) service() host.Service {
	stopping := []host.Setting{{Name: "TimeoutStopSec", Value: "15"}}
	if u.Role == catalog.E2E {
		// Upstream's tests need time to clean up, and skip that on a second signal.
		stopping = []host.Setting{{Name: "TimeoutStopSec", Value: "180"}, {Name: "KillMode", Value: "mixed"}}
	}
	return host.Service{
		Name:        u.Role.Service(),
		Description: string(u.Role) + " agent",
		Command:     []string{host.Bin(u.Role.Agent()), "run"},
		Settings:    append([]host.Setting{{Name: "Type", Value: "notify"}, {Name: "WatchdogSec", Value: "30"}}, stopping...),
	}
}

func (p *program) uninstallCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Take the agent, and all that it installed, off this machine",
		Long: "Take the agent, and all that it installed, off this machine. The cluster is not told:\n" +
			"\"coven remove-unit\" does that first, and then runs this.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, u := cmd.Context(), p.unit
			// A newer agent may have installed what this one would not remove.
			if err := u.load(); errors.Is(err, format.ErrNewer) && !force {
				return err
			} else if errors.Is(err, errLedgerLost) && !force {
				return fmt.Errorf("%s may still belong to its cluster, but %w; run \"coven remove-unit %[1]s\", or pass --force to delete its pods and data now", u.Name, err)
			} else if err == nil && !force && !u.Replica.Ledger().IsRevoked(u.Name) {
				return fmt.Errorf("%s still belongs to its cluster; run \"coven remove-unit %[1]s\", or pass --force to delete its pods and data now", u.Name)
			}
			if host.Exists(host.UnitPath(u.Role.Service())) {
				if err := u.Services.Systemd.Stop(ctx, u.Role.Service()); err != nil {
					return err
				}
			}
			if err := p.leave(ctx, printChange(cmd)); err != nil {
				return err
			}
			next, former := host.ReplacementPaths(u.Role.Agent())
			if err := errors.Join(os.RemoveAll(next), os.RemoveAll(former), os.RemoveAll(host.Bin(u.Role.Agent()))); err != nil {
				return fmt.Errorf("cannot remove the agent: %w", err)
			}
			// These stay if they hold another unit's files, or the operator's settings.
			for _, dir := range []string{host.BinDir, host.Root, host.StateRoot, host.ConfigDir} {
				_ = os.Remove(dir)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "go on although the unit was not removed from its cluster")
	return cmd
}

// leave cleans the machine and forgets the unit. The state goes last, so that
// an interrupted run is finished by the next, and a finished one is never
// repeated on a machine that has since got another unit.
func (p *program) leave(ctx context.Context, announce func(phase, what string)) error {
	u := p.unit
	unlock, err := u.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	var steps []phase.Phase
	if host.Exists(u.Path()) {
		steps = phase.Uninterrupted(p.role.Leave)
	}
	steps = append(steps, phase.Phase{Name: "forget", Run: func(ctx context.Context, pass *phase.Pass) error {
		name := u.Role.Service()
		return errors.Join(pass.Remove(u.Path(), host.WantsPath(name), host.UnitPath(name)), u.Services.Systemd.Reload(ctx))
	}})
	if s := (&phase.Pass{Announce: announce}).Run(ctx, steps); s.State != relation.Active {
		return fmt.Errorf("cannot clean the machine: %s: %s", s.Phase, s.Message)
	}
	return nil
}
