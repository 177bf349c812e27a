package command

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/cli/provider"
	"coven/cli/provider/local"
	"coven/shared/host"
)

func (c *cli) exec() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "exec --unit UNIT -- COMMAND [ARG]...",
		Short:   "Run a program as root on a unit's machine",
		Long:    "Run a program as root on a unit's machine, and exit with its status. No shell\nsees the arguments. The agent and the payload's programs are on the PATH.",
		Example: "  coven exec --unit master/0 -- master-agent phases\n  coven exec --unit worker/0 -- sh -c 'ip route | grep 167'",
		Args:    needs(1, -1),
	}
	var target string
	cmd.Flags().StringVarP(&target, "unit", "u", "", "the unit")
	cmd.Flags().StringVar(&target, "machine", "", "a machine's number, in place of a unit")
	cmd.Flags().SetInterspersed(false)
	cmd.MarkFlagsOneRequired("unit", "machine")
	cmd.MarkFlagsMutuallyExclusive("unit", "machine")
	completeFlag(cmd, "unit", c.completeUnits)
	cmd.RunE = c.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, args []string) error {
		id, err := o.ResolveMachine(target)
		if err = cmp.Or(m.CheckMachines(), err); err != nil {
			return err
		}
		return m.Enter(cmd.Context(), func() error {
			return m.Machines.Exec(cmd.Context(), id, provider.Command{
				Args:  append([]string{"env", "PATH=" + host.SearchPath}, args...),
				Stdin: cmd.InOrStdin(), Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr(),
			})
		})
	})
	return cmd
}

// machineVerb does something to one machine.
type machineVerb func(ctx context.Context, m *model.Model, id string) error

func (c *cli) machine() *cobra.Command {
	of := func(f func(*local.Provider, context.Context, string) error) machineVerb {
		return func(ctx context.Context, m *model.Model, id string) error {
			if err := m.Machines.CheckLocal(id); err != nil {
				return err
			}
			return f(m.Machines.Local, ctx, id)
		}
	}
	start := func(ctx context.Context, m *model.Model, id string) error {
		if err := m.Machines.Start(ctx, id); err != nil {
			return err
		}
		return m.RestartBalancer(ctx)
	}
	var one sync.Mutex
	var force bool
	remove := c.machineCommand("remove", "Delete machines that hold no unit, or clean such hosts", "removed", func(ctx context.Context, m *model.Model, id string) error {
		one.Lock()
		defer one.Unlock()
		return m.RemoveMachine(ctx, id, force, c.board)
	})
	remove.Flags().BoolVar(&force, "force", false, "forget a remote machine that is gone for good; this also lifts its fence in Ceph")
	cmd := group("machine", "Stop, start and break local machines, and remove any",
		c.machineCommand("stop", "Shut machines down cleanly", "stopped", of((*local.Provider).Stop)),
		c.machineCommand("start", "Boot local machines or a provider's, also after the host has rebooted", "started", start),
		c.machineCommand("kill", "Cut machines' power", "killed", of((*local.Provider).Kill)),
		c.machineCommand("isolate", "Cut machines off from the network", "isolated", of((*local.Provider).Isolate)),
		c.machineCommand("heal", "End machines' isolation", "healed", of((*local.Provider).Heal)),
		remove,
	)
	cmd.Example = "  coven machine kill master/1\n  coven machine start --all"
	return cmd
}

func (c *cli) machineCommand(name, short, done string, verb machineVerb) *cobra.Command {
	cmd := &cobra.Command{Use: name + " UNIT|MACHINE...", Short: short, Example: "  coven machine " + name + " 2", ValidArgsFunction: c.completeUnits}
	all := cmd.Flags().Bool("all", false, "every machine of the model")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if *all {
			return needs(0, 0)(cmd, args)
		}
		return needs(1, -1)(cmd, args)
	}
	cmd.RunE = c.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, args []string) error {
		if err := m.CheckMachines(); err != nil {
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
		return m.Enter(cmd.Context(), func() error {
			var wg sync.WaitGroup
			errs := make([]error, len(o.Machines))
			for i, machine := range o.Machines {
				if *all || ids[machine.ID] {
					wg.Go(func() {
						if errs[i] = verb(cmd.Context(), m, machine.ID); errs[i] == nil {
							c.board.Set("machine "+machine.ID, done)
						}
					})
				}
			}
			wg.Wait()
			return errors.Join(errs...)
		})
	})
	return cmd
}
