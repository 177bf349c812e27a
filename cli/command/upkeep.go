package command

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"coven/cli/bundle"
	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/proposal"
	"coven/cli/upgrade"
	"coven/cli/wait"
	"coven/shared/agent/api"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/templates/metallb"
)

func exportBundleCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export-bundle",
		Short: "Print the model as a bundle",
		Long: `Print the model as a bundle, with each option that differs from its default.
Deploying it onto this model changes nothing. A secret option is given by its
digest; for another model, put the value or include-file://PATH in its place.`,
		Example: "  coven export-bundle --filename prod.yaml",
		Args:    needs(0, 0),
	}
	filename := cmd.Flags().String("filename", "", "a new `FILE` to write the bundle to")
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, _ []string) error {
		constraints, err := m.Machines.Constraints()
		if err != nil {
			return err
		}
		l := m.Ledger()
		// A new model gets addresses of its own subnet, and this one keeps what a bundle does not name.
		if m.Machines.IsOwnPool(l.Spec.VirtualAddresses().Pool) {
			l.Spec = l.Spec.WithMasterOption(metallb.OptAddresses, "")
		}
		exported := bundle.Export(l, constraints)
		if len(o.Reachable) == 0 {
			env.board.Note("WARNING no unit of model " + m.Name + " answers, so this is the model as it was last seen")
		}
		if len(o.View.Spec.Refs()) > 0 {
			env.board.Note("Secret options are given by their digests, which only this model accepts.")
		}
		if *filename == "" {
			return write(cmd.OutOrStdout(), &format{value: formatYAML}, exported)
		}
		// The file may be the operator's own bundle, with the only copy of its secrets.
		file, err := os.OpenFile(*filename, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return fmt.Errorf("cannot write the bundle: %w; name a new file", err)
		}
		return errors.Join(write(file, &format{value: formatYAML}, exported), file.Close())
	})
	return cmd
}

func upkeepCommands(env *environment) []*cobra.Command {
	return []*cobra.Command{diffBundleCommand(env), exportBundleCommand(env), historyCommand(env), rollbackCommand(env), upgradeCommand(env), refreshCommand(env), applyDefaultsCommand(env), rotateCommand(env)}
}

func historyCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history",
		Short: "List who changed the options, the units and the users, and when",
		Long: `List the revisions of the spec with what each changed, and between them the units,
users and operators that were added and removed. JSON and YAML have each whole spec.`,
		Example: "  coven history",
		Args:    needs(0, 0),
	}
	format := addFormat(cmd, formatTabular)
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, _ model.Observation, _ []string) error {
		history, err := proposal.History(cmd.Context(), m)
		if err != nil {
			return err
		}
		rows := [][]string{{"Revision", "Time", "By", "Change"}}
		for _, item := range history.Timeline() {
			revision, at, by := item.Revision, localTime(item.Time), item.By
			for _, line := range item.Changes {
				rows, revision, at, by = append(rows, []string{revision, at, by, brief(line)}), "", "", ""
			}
		}
		return writeTable(cmd.OutOrStdout(), format, history, rows)
	})
	return cmd
}

// brief keeps a long value, such as an audit policy, from flooding a table.
func brief(line string) string {
	const most = 200
	if runes := []rune(line); len(runes) > most {
		line = string(runes[:most]) + "..."
	}
	return progress.Printable(line)
}

func rollbackCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollback [REVISION]",
		Short: "Apply an earlier revision's options and relations",
		Long: `Apply an earlier revision's options and relations, as a new revision. With no
REVISION it takes the last one in which they differ from now. Units, the payload,
loaded images and applications that came later all stay. A rollback that deletes
objects, or drops authentication, auditing or credentials, asks first.`,
		Example: "  coven rollback\n  coven rollback 4 --dry-run",
		Args:    needs(0, 1),
	}
	change := addChangeFlags(cmd)
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if n, err := strconv.ParseUint(append(args, "1")[0], 10, 64); err != nil || n == 0 {
			return usagef("%q is not a revision; \"coven history\" lists them", args[0])
		}
		return nil
	}
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, args []string) error {
		// It is checked above.
		revision, _ := strconv.ParseUint(append(args, "0")[0], 10, 64)
		history, err := proposal.History(cmd.Context(), m)
		if err != nil {
			return err
		}
		p, to, err := ledger.RollBack(o.View.Ledger, history.Revisions(), revision)
		if err != nil {
			return err
		}
		env.board.Note(fmt.Sprintf("Going back to the options and relations of revision %d.", to))
		return apply(env, cmd, m, o, p, change)
	})
	return cmd
}

func upgradeCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "upgrade --payload FOLDER",
		Short: "Move the cluster to another payload",
		Long: `Move the cluster to another payload, such as the next version of Kubernetes.

Each master takes a snapshot of etcd. Then etcd, the API servers, the controllers,
the add-ons, the masters' kubelets and the workers move in that order, node by node.
A jump over a minor version, or a downgrade, is refused. A new minor version drains
the nodes, so the command names the emptyDir data that this deletes, and asks.

Once the payload is copied the upgrade goes on without the command. Running it again
finishes the copying, resumes an upgrade that halted, and waits.`,
		Example: "  coven upgrade --payload \"$(coven payload build)\"",
		Args:    needs(0, 0),
	}
	dir := cmd.Flags().String("payload", "", "the payload's `FOLDER` or file")
	dryRun := cmd.Flags().Bool("dry-run", false, "only check that the versions allow it, and show what the drains would delete")
	consent, waits := addConsent(cmd), addWaitFlagsOf(cmd, 2*time.Hour)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *dir == "" {
			return usagef("name the payload with --payload FOLDER; \"coven payload build\" prints that of this Coven")
		}
		return nil
	}
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, _ []string) error {
		to, err := payload.Open(*dir)
		if err == nil {
			// Upgrade checks again under its lock. This refuses before sudo asks.
			err = upgrade.Check(m, o, to)
		}
		if err != nil {
			return err
		}
		version := strings.TrimPrefix(to.Kubernetes, "v")
		q := api.LossQuery{Kubernetes: to.Kubernetes}
		if *dryRun {
			losses, err := proposal.Losses(cmd.Context(), m, q)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Model %s can move to Kubernetes %s. Nothing was changed.\n", m.Name, version)
			if len(losses) > 0 {
				showSection(cmd.OutOrStdout(), "The upgrade needs a yes, since it would:", losses)
			}
			return nil
		}
		if err := consent.ask(m, q); err != nil {
			return err
		}
		if err := upgrade.Run(cmd.Context(), m, to, env.board); err != nil {
			return err
		}
		if err := env.await(cmd.Context(), m, waits, wait.Goal{Units: working(o)}); err != nil || waits.noWait {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Model %s runs Kubernetes %s.\n", m.Name, version)
		return nil
	})
	return cmd
}
