package master

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
)

// commands lists the subcommands that only a master has.
func (m *master) commands() []*cobra.Command {
	return []*cobra.Command{
		pipe(api.RestoreCommand, "Read an order from standard input, and make this machine the first master of a restored cluster", m.restorer.OnNewMachine),
		pipe(api.AdmitCommand, "Read an operator's public key from standard input, admit it, and print the model's keys", admitOperator),
		m.vip.Command(),
	}
}

// admitOperator goes through the agent's socket, which only root reaches.
func admitOperator(ctx context.Context, key ledger.Key) (api.Handover, error) {
	client, self := api.Local(api.SocketPath(catalog.Master))
	handover, err := client.ChangeOperators(ctx, self, ledger.OperatorChange{Add: key})
	if err != nil && !api.IsFinal(err) {
		err = fmt.Errorf("%w; this needs root on a master whose agent runs, and a majority of the masters up", err)
	}
	return handover, err
}

// pipe makes a subcommand for a front end. Its request and its answer hold
// secrets, so they are JSON on the standard streams and never arguments.
func pipe[In, Out any](name, summary string, f func(context.Context, In) (Out, error)) *cobra.Command {
	return &cobra.Command{
		Use: name, Short: summary, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var in In
			d := json.NewDecoder(cmd.InOrStdin())
			d.DisallowUnknownFields()
			if err := d.Decode(&in); err != nil {
				return fmt.Errorf("cannot read the request from standard input: %w", err)
			}
			out, err := f(cmd.Context(), in)
			if err != nil {
				return err
			}
			return json.NewEncoder(cmd.OutOrStdout()).Encode(out)
		},
	}
}
