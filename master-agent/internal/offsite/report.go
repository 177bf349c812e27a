package offsite

import (
	"context"
	"time"

	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/health"
	"coven/shared/ledger"
)

// folderCheckEvery is how often each master checks a folder's mount, so that a missing one shows before that master leads.
const folderCheckEvery = 15 * time.Second

// Reporter publishes the last good backup in a master's record, and warns of what is wrong with the backups.
type Reporter struct {
	Sender  *Sender
	Jobs    *agent.Jobs
	Leading func() bool
	// Lost returns a test of whether a unit is missing from gossip.
	Lost func() func(ledger.Unit) bool

	folder agent.Job[struct{}]
}

// Report is the phase.
func (r *Reporter) Report(ctx context.Context, p *phase.Pass) error {
	options := p.View.Spec.Backups()
	destination, now := options.Destination, time.Now()
	if !destination.IsSet() {
		p.Record.Backups = nil
		return nil
	}
	own := r.Sender.stateAt(destination)
	known := merged(p.View.Backups(), own.seen, destination.String(), now)
	p.Record.Backups = &known

	folder := r.folder.Poll(ctx, r.Jobs, p, known.Destination, folderCheckEvery, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, r.Sender.checkFolder(ctx, destination)
	})
	if folder.Err != nil {
		p.Report(health.Warning(codeFolder, "this master cannot write backups: %v", folder.Err))
	}
	leads := r.Leading()
	if leads && own.failure != nil {
		p.Report(health.Warning(codeFailed, "the scheduled backup failed: %v", own.failure).Because(codeFolder))
	}
	if leads && own.retention != nil && options.Count > 0 {
		p.Report(health.Warning(codeRetention, "old backups pile up: %v", own.retention))
	}
	// Without a leader no backup is even tried, so then every master says that it is overdue.
	leader, elected := p.View.Leader()
	if warning, late := overdue(options, known, now); late && (leads || !elected || r.Lost()(leader.Unit)) {
		p.Report(warning)
	}
	return nil
}
