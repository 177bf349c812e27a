package master

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"
)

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
