package logs

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"coven/cli/model"
	"coven/shared/agent/api"
	"coven/shared/ledger"
)

// PastStatuses asks a unit for its past statuses, oldest first.
func PastStatuses(ctx context.Context, m *model.Model, g ledger.Grant) ([]api.PastStatus, error) {
	past, err := m.Client.StatusLog(ctx, api.PeerOf(g))
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Status == http.StatusNotFound {
		return nil, fmt.Errorf("the agent of %s is too old to keep a status log; run: %s", g.Unit, m.Command("refresh"))
	} else if err != nil {
		return nil, fmt.Errorf("%w; the agent's own log has its statuses too: %s", err, m.Command("debug-log --include "+string(g.Unit)))
	}
	return past, nil
}
