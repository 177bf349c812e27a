package command

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/shared/access"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
)

func accessCommands(env *environment) []*cobra.Command {
	return []*cobra.Command{addUserCommand(env), usersCommand(env), removeUserCommand(env), operatorsCommand(env), renameOperatorCommand(env), removeOperatorCommand(env)}
}

func changeUser(cmd *cobra.Command, m *model.Model, c api.UserChange) (ledger.Ledger, error) {
	return m.Commit(cmd.Context(), func(master api.Peer) (ledger.Signed, error) { return m.Client.ChangeUser(cmd.Context(), master, c) })
}

func addUserCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add-user NAME --role ROLE",
		Short: "Give a person a name and a role in the cluster",
		Long: `Give a person a name and one of Kubernetes' roles: view, edit, admin or cluster-admin.
The role holds in every namespace, unless you name some. A user can use Kubernetes,
and cannot operate the model. "coven kubeconfig --user NAME" prints their kubeconfig.`,
		Example: "  coven add-user alice --role view\n  coven add-user bob --role edit --namespace web --group developers",
		Args:    needs(1, 1),
	}
	var r ledger.Rights
	cmd.Flags().StringVar((*string)(&r.Role), "role", "", "the `ROLE`: view, edit, admin or cluster-admin")
	// With a list that splits at commas, an empty value would be no namespace, and so all of them.
	namespaces := cmd.Flags().StringArray("namespace", nil, "a `NAMESPACE` in which the role holds; may be repeated")
	groups := cmd.Flags().StringArray("group", nil, "a `GROUP` for your own role bindings; may be repeated")
	completeFlag(cmd, "role", cobra.FixedCompletions([]string{"view", "edit", "admin", string(catalog.ClusterAdmin)}, noFiles))
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if r.Role == "" {
			return usagef("--role is missing; give view, edit, admin or cluster-admin")
		}
		r.Namespaces, r.Groups = splitAtCommas(*namespaces), splitAtCommas(*groups)
		if err := errors.Join(catalog.CheckPersonName(args[0]), r.Check()); err != nil {
			return usageError{err}
		}
		return nil
	}
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, _ model.Observation, args []string) error {
		l, err := changeUser(cmd, m, api.UserChange{Name: args[0], Rights: &r})
		if err != nil {
			return err
		}
		if makesPods := r.Role == "edit" || r.Role == "admin"; makesPods && l.Spec.ControlPlane().Profile != catalog.CISProfile {
			env.board.Note("This role makes pods, which can take over a node unless their namespace has the label pod-security.kubernetes.io/enforce=baseline.")
		}
		u, err := l.Access.User(args[0])
		if err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "Added user %s as %s. Print their kubeconfig with: %s\n", u.Name, u.Describe(), m.Command("kubeconfig --user "+u.Name))
		}
		return err
	})
	return cmd
}

func splitAtCommas(values []string) (items []string) {
	for _, value := range values {
		items = append(items, strings.Split(value, ",")...)
	}
	return items
}

func usersCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{Use: "users", Short: "List the users, with their roles", Example: "  coven users", Args: needs(0, 0)}
	format := addFormat(cmd, formatTabular)
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, _ model.Observation, _ []string) error {
		o, err := m.ObserveLive(cmd.Context())
		if err != nil {
			return err
		}
		users := access.Users(o.View.Ledger)
		rows := [][]string{{"Name", "Role", "Namespaces", "Groups", "Identity", "Added", "By"}}
		for _, u := range users {
			namespaces := "(all)"
			if len(u.Namespaces) > 0 {
				namespaces = strings.Join(u.Namespaces, ",")
			}
			rows = append(rows, []string{u.Name, string(u.Role), namespaces, strings.Join(u.Groups, ","), u.Identity, localTime(u.Added.Time), u.Added.By})
		}
		return writeTable(cmd.OutOrStdout(), format, users, rows)
	})
	return cmd
}

func removeUserCommand(env *environment) *cobra.Command {
	return &cobra.Command{
		Use:   "remove-user NAME",
		Short: "Shut a user out, with every kubeconfig of theirs",
		Long: `Shut a user out, with every kubeconfig of theirs. What they have made in the cluster
stays. A later user of the same name inherits nothing.`,
		Example:           "  coven remove-user alice",
		Args:              needs(1, 1),
		ValidArgsFunction: env.completeUsers,
		RunE: env.onModel(func(cmd *cobra.Command, m *model.Model, _ model.Observation, args []string) error {
			_, err := changeUser(cmd, m, api.UserChange{Name: args[0]})
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), "Removed user", args[0])
			}
			return err
		}),
	}
}

func (env *environment) completeUsers(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	for _, u := range env.storedLedger(cmd).Access.Users {
		names = append(names, u.Name)
	}
	return names, noFiles
}
