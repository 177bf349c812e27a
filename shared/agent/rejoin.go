package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"coven/shared/agent/api"
	"coven/shared/ledger"
)

func (p *program) rejoinCommand() *cobra.Command {
	return &cobra.Command{
		Use:   api.RejoinCommand,
		Short: "Read the ledger of a restore from standard input, and follow it although its keys are new",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var signed ledger.Signed
			if err := json.NewDecoder(cmd.InOrStdin()).Decode(&signed); err != nil {
				return fmt.Errorf("cannot read the ledger from standard input: %w", err)
			}
			if err := p.unit.rejoin(cmd.Context(), signed); err != nil {
				return err
			}
			return json.NewEncoder(cmd.OutOrStdout()).Encode(p.unit.Replica.Ledger().Version)
		},
	}
}

// rejoin takes a restore's ledger on the word of the machine's root. The masters that made it
// lack the keys which this unit trusts, so they cannot prove themselves to it.
func (u *Unit) rejoin(ctx context.Context, signed ledger.Signed) error {
	take := func() (changed bool, err error) {
		if err := u.load(); err != nil {
			return false, err
		}
		before := u.Replica.Ledger().Version
		err = u.Replica.Store.MergeRestored(signed)
		return u.Replica.Ledger().Version != before, err
	}
	if changed, err := take(); err != nil || !changed {
		return err
	}
	// The daemon writes its own copy back as it stops.
	if err := u.Services.Systemd.Stop(ctx, u.Role.Service()); err != nil {
		return err
	}
	_, err := take()
	if err == nil {
		err = u.Replica.saveLedger()
	}
	return errors.Join(err, u.Services.Systemd.Start(ctx, u.Role.Service()))
}
