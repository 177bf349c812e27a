package agent

import (
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"

	"coven/shared/agent/api"
	"coven/shared/dump"
)

// secretsReloadInterval is how often the machine's secrets are read again. A log that is
// being followed may quote a secret that was set after the command started.
const secretsReloadInterval = time.Second

func redactCommand() *cobra.Command {
	return &cobra.Command{
		Use: api.RedactCommand, Short: "Take this machine's secrets out of log entries", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			in, out := json.NewDecoder(cmd.InOrStdin()), json.NewEncoder(cmd.OutOrStdout())
			var secrets *dump.Redactor
			var learned time.Time
			for {
				var entry api.LogEntry
				if err := in.Decode(&entry); errors.Is(err, io.EOF) {
					return nil
				} else if err != nil {
					return err
				}
				if time.Since(learned) > secretsReloadInterval {
					secrets, learned = dump.Machine{Root: "/"}.Redactor(), time.Now()
				}
				entry.Text = secrets.Text(entry.Text)
				if err := out.Encode(entry); err != nil {
					return err
				}
			}
		},
	}
}
