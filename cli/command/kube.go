package command

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"coven/cli/kubeconfig"
	"coven/shared/catalog"
)

func kubeconfigCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print a kubeconfig: your own, or one for a user",
		Long: `Print your own kubeconfig, an administrator's, good for up to a year. It goes through
a balancer on this host, and so outlasts any one master; or through the api-endpoint
or api-vip option, if one is set.

With --user it is for a user from "coven add-user", and good for 90 days. It is meant
for another computer, so without either option it names one master.`,
		Example: "  (umask 077; coven kubeconfig > coven.conf)\n  kubectl --kubeconfig coven.conf get nodes\n  coven kubeconfig --user alice --ttl 30d > alice.conf",
		Args:    needs(0, 0),
	}
	var r kubeconfig.Request
	cmd.Flags().StringVar(&r.User, "user", "", "the `NAME` of the user that it is for")
	ttl := cmd.Flags().String("ttl", "", "the `TIME` that it lasts, such as 8h or 30d, up to a year")
	server := cmd.Flags().String("server", "", "the `HOST[:PORT]` at which its holder reaches the API, such as that of a tunnel")
	completeFlag(cmd, "user", env.completeUsers)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		// A script's empty variable must not hand out an administrator's kubeconfig, or one that lasts longer.
		for _, flag := range []string{"user", "ttl"} {
			if f := cmd.Flags().Lookup(flag); f.Changed && f.Value.String() == "" {
				return usagef("--%s is empty; give a value, or leave the flag out", flag)
			}
		}
		if r.TTL, err = catalog.ParseTTL(*ttl); err != nil {
			return usagef("--ttl: %v", err)
		}
		if r.Server, err = catalog.ParseEndpoint(*server); err != nil {
			return usagef("--server: %v", err)
		}
		m, err := env.home.Open(env.modelName)
		if err != nil {
			return err
		}
		data, err := kubeconfig.Issue(cmd.Context(), m, r, env.board)
		if err == nil {
			_, err = cmd.OutOrStdout().Write(data)
		}
		return err
	}
	return cmd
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
