package restore

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/transfer"
	"coven/shared/agent/api"
	"coven/shared/host"
	"coven/shared/ledger"
)

// rejoinsAtOnce bounds the machines that are logged in to together.
const rejoinsAtOnce = 16

// Rejoin has a unit follow the folder's ledger, on the word of root on its machine. A unit needs
// that after a restore which made new keys, because it trusts only the keys that were lost.
func Rejoin(ctx context.Context, m *model.Model, g ledger.Grant) error {
	_, err := transfer.Ask[ledger.Version](ctx, m.Machines.Machine(g.Machine), m.Store.SignedLedger(), host.Bin(g.Role.Agent()), api.RejoinCommand)
	if err != nil {
		return fmt.Errorf("cannot have %s follow the restore: %w", g.Unit, err)
	}
	return nil
}

// rejoinSurvivors is Rejoin for the units from before the restore, in a cluster that has rotated its keys.
func rejoinSurvivors(ctx context.Context, m *model.Model, progress progress.Reporter) error {
	l := m.Ledger()
	if !l.MayHaveCutOff() {
		return nil
	}
	var all errgroup.Group
	all.SetLimit(rejoinsAtOnce)
	for _, g := range l.Select(func(g ledger.Grant) bool { return g.Since.Epoch < l.Version.Epoch }) {
		all.Go(func() error {
			if err := Rejoin(ctx, m, g); err != nil {
				progress.Note(fmt.Sprintf("WARNING %v; when it is back, run: %s", err, m.Command("rejoin "+string(g.Unit))))
			}
			return ctx.Err()
		})
	}
	return all.Wait()
}
