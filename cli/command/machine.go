package command

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/cli/provider"
	"coven/cli/scale"
	"coven/cli/status"
	"coven/shared/catalog"
	"coven/shared/ledger"
)

// machineVerb does something to one machine.
type machineVerb func(ctx context.Context, m *model.Model, id string) error

func machineCommand(env *environment) *cobra.Command {
	act := func(action provider.Action) machineVerb {
		return func(ctx context.Context, m *model.Model, id string) error { return m.Machines.Act(ctx, id, action) }
	}
	start := func(ctx context.Context, m *model.Model, id string) error {
		if err := m.Machines.Act(ctx, id, provider.Start); err != nil {
			return err
		}
		return m.Balancer.Restart(ctx, m.Store.View().APIServers())
	}
	var one sync.Mutex
	var force bool
	remove := machineSubcommand(env, "remove", "Delete machines that hold no unit, or clean such hosts", "removed", func(ctx context.Context, m *model.Model, id string) error {
		one.Lock()
		defer one.Unlock()
		return scale.RemoveMachine(ctx, m, id, force, env.board)
	})
	remove.Flags().BoolVar(&force, "force", false, "forget a remote machine that is gone for good; this also lifts its fence in Ceph")
	cmd := group("machine", "Stop, start and break local machines, and remove any",
		machineSubcommand(env, "stop", "Shut machines down cleanly, those with Ceph last", "stopped", act(provider.Stop)),
		machineSubcommand(env, "start", "Boot local machines or a provider's, also after the host has rebooted", "started", start),
		machineSubcommand(env, "kill", "Cut machines' power", "killed", act(provider.Kill)),
		machineSubcommand(env, "isolate", "Cut machines off from the network", "isolated", act(provider.Isolate)),
		machineSubcommand(env, "heal", "End machines' isolation", "healed", act(provider.Heal)),
		remove,
	)
	cmd.Example = "  coven machine kill master/1\n  coven machine start --all"
	return cmd
}

func machineSubcommand(env *environment, name, short, done string, verb machineVerb) *cobra.Command {
	cmd := &cobra.Command{Use: name + " UNIT|MACHINE...", Short: short, Example: "  coven machine " + name + " 2", ValidArgsFunction: env.completeUnits}
	all := cmd.Flags().Bool("all", false, "every machine of the model")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if *all {
			return needs(0, 0)(cmd, args)
		}
		return needs(1, -1)(cmd, args)
	}
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, args []string) error {
		if err := m.Machines.Check(); err != nil {
			return err
		}
		ids := map[string]bool{}
		for _, name := range args {
			id, err := o.ResolveMachine(name)
			if err != nil {
				return err
			}
			ids[id] = true
		}
		var chosen []string
		for _, machine := range o.Machines {
			if *all || ids[machine.ID] {
				chosen = append(chosen, machine.ID)
			}
		}
		waves := [][]string{chosen}
		if name == "stop" {
			waves = stopOrder(o.View.Grants, chosen)
		}
		return m.Machines.Enter(cmd.Context(), func() (err error) {
			for _, wave := range waves {
				errs := provider.Each(len(wave), wave, func(_ int, id string) error {
					err := verb(cmd.Context(), m, id)
					if err == nil {
						env.board.Set("machine "+id, done)
					}
					return err
				})
				err = errors.Join(err, errors.Join(errs...))
			}
			return err
		})
	})
	return cmd
}

// stopOrder puts the machines that hold Ceph after the others, which write their
// volumes out to it as they shut down.
func stopOrder(units []ledger.Grant, ids []string) [][]string {
	var clients, ceph []string
	for _, id := range ids {
		if slices.ContainsFunc(units, func(g ledger.Grant) bool { return g.Machine == id && g.Role == catalog.Ceph }) {
			ceph = append(ceph, id)
		} else {
			clients = append(clients, id)
		}
	}
	return [][]string{clients, ceph}
}

func machinesCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use: "machines", Aliases: []string{"list-machines"}, Short: "List the model's machines, and the units on each",
		Example: "  coven machines\n  coven machines --format json", Args: needs(0, 0),
	}
	format := addFormat(cmd, formatTabular)
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, _ []string) error {
		if err := m.Machines.Check(); err != nil {
			return err
		}
		report := status.New(o, time.Now())
		if format.structured() {
			return write(cmd.OutOrStdout(), format, report.MachineList())
		}
		return report.MachineTable(cmd.OutOrStdout())
	})
	return cmd
}
