package command

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"coven/cli/kubeconfig"
)

func kubeconfigCommand(env *environment) *cobra.Command {
	return &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print an administrator's kubeconfig",
		Long: `Print an administrator's kubeconfig, good for up to a year. It goes through a
balancer on this host, and so outlasts any one master; or through the
api-endpoint option, if that is set.`,
		Example: "  (umask 077; coven kubeconfig > coven.conf)\n  kubectl --kubeconfig coven.conf get nodes",
		Args:    needs(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			m, err := env.home.Open(env.modelName)
			if err != nil {
				return err
			}
			data, err := kubeconfig.Admin(cmd.Context(), m)
			if err == nil {
				_, err = cmd.OutOrStdout().Write(data)
			}
			return err
		},
	}
}

func kubectlCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "kubectl -- ARGS",
		Short:   "Run the cluster's own kubectl",
		Example: "  coven kubectl -- get nodes\n  coven kubectl -m prod -- apply -f docs/examples/hello.yaml",
		RunE: func(cmd *cobra.Command, args []string) error {
			m, err := env.home.Open(env.modelName)
			if err != nil {
				return err
			}
			p, err := m.Payload(cmd.Context(), env.board)
			if err != nil {
				return err
			}
			path, err := kubeconfig.Write(cmd.Context(), m)
			if err != nil {
				return err
			}
			variables := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "KUBECONFIG=") })
			// The variable also reaches plugins, but it is a list, and cannot hold a colon.
			argv := append([]string{"kubectl"}, args...)
			if strings.Contains(path, ":") {
				argv = slices.Insert(argv, 1, "--kubeconfig="+path)
			}
			return fmt.Errorf("cannot run kubectl: %w", syscall.Exec(p.Path("bin/kubectl"), argv, append(variables, "KUBECONFIG="+path)))
		},
	}
	cmd.Flags().SetInterspersed(false)
	return cmd
}
