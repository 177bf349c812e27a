package command

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/cli/proposal"
	"coven/cli/wait"
	"coven/shared/catalog"
	"coven/shared/ledger"
)

func integrateCommand(env *environment) *cobra.Command {
	return relationCommand(env, true, &cobra.Command{
		Use:     "integrate APP[:ENDPOINT] APP[:ENDPOINT]",
		Aliases: []string{"relate"},
		Short:   "Relate two applications",
		Example: "  coven integrate master worker\n  coven integrate master:kube-control e2e:kube-control",
	})
}

func removeRelationCommand(env *environment) *cobra.Command {
	return relationCommand(env, false, &cobra.Command{
		Use:   "remove-relation APP[:ENDPOINT] APP[:ENDPOINT]",
		Short: "End a relation",
		Long: `End a relation. Without kube-control, units are blocked and get no certificates.
Workers keep their pods and take no new ones; e2e units lose their access.
Without ceph-client, volumes work on, and the masters are blocked until none is left.
The command names what ends, and asks first.`,
		Example: "  coven remove-relation master e2e",
	})
}

func relationCommand(env *environment, add bool, cmd *cobra.Command) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = needs(2, 2), env.completeApps
	change := addChangeFlags(cmd)
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, args []string) error {
		r, err := proposal.Relation(o.View.Ledger, args[0], args[1])
		if err != nil {
			return err
		}
		p := ledger.Proposal{Relate: &r}
		if !add {
			if !slices.Contains(o.View.Spec.Relations, r) {
				return fmt.Errorf("there is no relation %s; \"coven status --relations\" lists them", r)
			}
			p = ledger.Proposal{Unrelate: &r}
		}
		if *change.dryRun {
			return showChange(cmd, m, p)
		}
		if err := commit(env, cmd, m, p, change); err != nil {
			return err
		}
		if o, err = m.ObserveLive(cmd.Context()); err != nil {
			return err
		}
		if r.Endpoint == catalog.CephClient {
			// ceph-dev is blocked without it, as it should be.
			return env.await(cmd.Context(), m, change.waits, wait.Goal{Units: working(o)})
		}
		// The leader gives and takes the access, so both ends count.
		for _, app := range []string{r.Provider, r.Requirer} {
			goal := wait.Goal{
				Units:     func(g ledger.Grant) bool { return g.Unit.App() == app && g.Alive() && !o.Lost(g.Unit) },
				Unrelated: !add && app == r.Requirer,
			}
			if err := env.await(cmd.Context(), m, change.waits, goal); err != nil {
				return err
			}
		}
		return nil
	})
	return cmd
}
