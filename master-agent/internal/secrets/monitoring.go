package secrets

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"coven/master-agent/internal/authority"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/monitoring"
)

// GetMonitoringConfig is the action that writes a reader's files. It returns a path, since results are logged and a key must not be.
func (h *Holder) GetMonitoringConfig(_ context.Context, args catalog.Args, _ func(string)) (api.Results, error) {
	keys, err := h.Founded()
	if err != nil {
		return nil, err
	}
	l := h.Unit.Replica.Ledger()
	reader, err := monitoring.ChooseReader(l, args[catalog.ParamReader])
	if err != nil {
		return nil, err
	}
	credential, err := keys.Authority().Kubernetes.Credential(authority.MetricsReader(l, reader), authority.Life)
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(h.Unit.Path("monitoring"), reader)
	files, err := monitoring.Files(dir, l, credential)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the reader's folder: %w", err)
	}
	for _, f := range files {
		if err := f.Write(); err != nil {
			return nil, err
		}
	}
	return api.Results{"path": dir}, nil
}
