package offsite

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/backup/store"
	"coven/shared/catalog"
)

// SendNow is the action that takes a backup ahead of the schedule. It counts as a scheduled one.
func (s *Sender) SendNow(ctx context.Context, _ catalog.Args, log func(string)) (api.Results, error) {
	log("taking a backup, sending it and reading it back")
	o, err := s.try(ctx, s.Ledger(), true)
	if err != nil {
		return nil, fmt.Errorf("cannot take a backup: %w", err)
	}
	results := api.Results{api.ResultURL: o.sent.String(), "bytes": strconv.FormatInt(o.last.Bytes, 10)}
	if o.retention != nil {
		results[api.ResultWarning] = "old backups pile up: " + o.retention.Error()
	}
	return results, nil
}

// Stored answers an operator who asks what is at the destination.
func (s *Sender) Stored(ctx context.Context, _ agent.Caller, _ struct{}) ([]api.StoredFile, error) {
	from, err := s.open(ctx, s.Ledger().Spec)
	if err != nil {
		return nil, err
	}
	return from.Files(ctx)
}

// List is the action that lists this cluster's backups at the destination, with those from before a restore.
func (s *Sender) List(ctx context.Context, _ catalog.Args, _ func(string)) (api.Results, error) {
	l := s.Ledger()
	from, err := s.open(ctx, l.Spec)
	if err != nil {
		return nil, err
	}
	entries, err := from.List(ctx)
	if err != nil {
		return nil, err
	}
	results, own := api.Results{"destination": from.Location.String()}, store.SeriesOf(s.Model(), l)
	var names []string
	for _, e := range entries {
		if e.Cluster == own.Cluster {
			names, results["latest"] = append(names, e.Name()), from.Location.Join(e.Name()).String()
		}
	}
	results["backups"] = strings.Join(names, "\n")
	return results, nil
}
