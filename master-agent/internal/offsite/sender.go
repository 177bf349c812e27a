// Package offsite sends backups off the machine on a schedule, and deletes the old ones.
//
// The leader lists the destination, and takes a backup if the newest good one there is an interval old. The
// masters' records tell up to when the backups are good. So a restart or a new leader skips no backup.
package offsite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"coven/shared/backup"
	"coven/shared/backup/store"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/shared/waiting"
)

const (
	// tryTimeout bounds a whole backup, with its upload and the reading back.
	tryTimeout = time.Hour
	// cleanupTime is how long a cancelled try is waited for.
	cleanupTime = 5 * time.Second
)

// Sender takes a master's scheduled backups, and those that an operator asks for.
type Sender struct {
	Ledger func() ledger.Ledger
	Model  func() ledger.Key
	Secret backup.SecretLookup
	// Published is what the masters' records say of the backups.
	Published func() relation.BackupsBag
	// Seal takes a backup, and keeps it in a local file until use returns.
	Seal func(ctx context.Context, to catalog.Recipients, use func(backup.Sealed) error) error
	// OwnFolders are on the master's own disks.
	OwnFolders []string
	Log        *slog.Logger
	// Wake is called when there is something new to report.
	Wake func()

	folder folderCheck
	once   sync.Once
	// busy holds a value while a try runs.
	busy chan struct{}

	mu    sync.Mutex
	state state
}

// state is how this master's tries have gone at one destination.
type state struct {
	// seen has the newest good backup that it wrote there.
	seen relation.BackupsBag
	// failure is why the last try failed. retention is why the last good one left old backups in place.
	failure, retention error
	// tried is the last copy that it began to send, until that proves good.
	tried    store.Entry
	checksum string
}

// update changes the state, which starts anew with each destination.
func (s *Sender) update(destination catalog.Location, change func(*state)) state {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state.seen.Destination != destination.String() {
		s.state = state{seen: relation.BackupsBag{Destination: destination.String()}}
	}
	change(&s.state)
	return s.state
}

func (s *Sender) stateAt(destination catalog.Location) state {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state.seen.Destination != destination.String() {
		return state{}
	}
	return s.state
}

func (s *Sender) checkFolder(ctx context.Context, destination catalog.Location) error {
	if destination.Bucket != "" {
		return nil
	}
	return s.folder.check(ctx, destination.Path, s.OwnFolders)
}

// open returns the spec's destination, once it is known to be off the machine.
func (s *Sender) open(ctx context.Context, current spec.Spec) (store.Store, error) {
	destination := current.Backups().Destination
	if !destination.IsSet() {
		return store.Store{}, fmt.Errorf("the cluster has no destination for backups; set the masters' options %s and %s", catalog.OptBackupDestination, catalog.OptBackupRecipients)
	}
	access, err := backup.AccessOf(current, destination, s.Secret)
	if err = cmp.Or(err, s.checkFolder(ctx, destination)); err != nil {
		return store.Store{}, err
	}
	return store.Open(destination, access)
}

// outcome is what a try found or did.
type outcome struct {
	// last is the newest good backup of the cluster's series.
	last relation.Backup
	// sent is the backup that the try wrote, if any.
	sent catalog.Location
	// retention is why old backups were left in place.
	retention error
}

// try takes a backup if one is due, or if force is set. Tries run one at a time.
func (s *Sender) try(ctx context.Context, l ledger.Ledger, force bool) (outcome, error) {
	s.once.Do(func() { s.busy = make(chan struct{}, 1) })
	ctx, cancel := context.WithTimeoutCause(ctx, tryTimeout, fmt.Errorf("it did not end within %s", tryTimeout))
	defer cancel()
	select {
	case s.busy <- struct{}{}:
	case <-ctx.Done():
		return outcome{}, fmt.Errorf("an earlier backup still runs: %w", context.Cause(ctx))
	}
	var o outcome
	ended := make(chan error, 1)
	// A call into a dead network mount cannot be cancelled. The try is then left
	// behind, since waiting for it would keep this master from giving up the lead.
	go func() {
		defer func() { <-s.busy }()
		var err error
		o, err = s.sendIfDue(ctx, l, force)
		ended <- err
	}()
	select {
	case err := <-ended:
		return o, err
	case <-ctx.Done():
	}
	select {
	case <-ended:
	case <-time.After(cleanupTime):
	}
	return outcome{}, context.Cause(ctx)
}

func (s *Sender) sendIfDue(ctx context.Context, l ledger.Ledger, force bool) (o outcome, err error) {
	options, series := l.Spec.Backups(), store.SeriesOf(s.Model(), l)
	to, err := s.open(ctx, l.Spec)
	if err != nil {
		return o, err
	}
	stored, err := to.List(ctx)
	if err != nil {
		return o, err
	}
	own, now := s.stateAt(to.Location), time.Now()
	confirmed := merged(s.Published(), own.seen, to.Location.String(), now).Last.Taken
	o.last = lastOf(series.Of(stored), confirmed)
	// A backup from before a rotation lacks the keys that are in use.
	rotated := l.Keys.LastReplaced()
	if !force && untilDue(o.last, options.Interval, now) > 0 && (!o.last.Taken.Before(rotated) || now.Before(rotated)) {
		return o, nil
	}
	// While copies can be neither read nor deleted, one is sent each interval, and not with each retry.
	if i := slices.IndexFunc(stored, func(e store.Entry) bool { return e.Name() == own.tried.Name() }); i >= 0 {
		err := to.Confirm(ctx, own.tried, own.checksum)
		switch stays := errors.Is(err, store.ErrLeftBehind); {
		case stays && !force && now.Sub(own.tried.Taken) < options.Interval:
			return o, err
		case err != nil:
			// It takes no place among those that are kept.
			stored = slices.Delete(stored, i, i+1)
		}
	}
	// Names count whole seconds, and a new backup must not replace the last.
	if !waiting.Sleep(ctx, now.Truncate(time.Second).Add(time.Second).Sub(now)) {
		return o, ctx.Err()
	}
	fresh, err := s.send(ctx, to, series, options.Recipients, stored)
	if err != nil {
		return o, err
	}
	o.last, o.sent = relation.Backup{Taken: fresh.Taken, Bytes: fresh.Bytes}, to.Location.Join(fresh.Name())
	s.Log.Info("send a backup to "+o.sent.String(), "bytes", fresh.Bytes)
	s.update(to.Location, func(st *state) { st.seen.Last, st.failure, st.tried = o.last, nil, store.Entry{} })
	o.retention = s.prune(ctx, to, surplus(stored, fresh, options.Count))
	s.update(to.Location, func(st *state) { st.retention = o.retention })
	return o, nil
}

func (s *Sender) send(ctx context.Context, to store.Store, series store.Series, recipients catalog.Recipients, stored []store.Entry) (fresh store.Entry, err error) {
	err = s.Seal(ctx, recipients, func(b backup.Sealed) error {
		fresh = store.Entry{Series: series, Taken: b.Taken, Bytes: b.Bytes}
		if slices.ContainsFunc(stored, func(e store.Entry) bool { return e.Name() == fresh.Name() }) {
			return errors.New("a backup of this very second is there already; check the masters' clocks")
		}
		// The snapshot took time, in which a folder may have lost its mount.
		if err := s.checkFolder(ctx, to.Location); err != nil {
			return err
		}
		s.update(to.Location, func(st *state) { st.tried, st.checksum = fresh, b.SHA256 })
		if err := to.Send(ctx, fresh, b.Path, b.SHA256); err != nil {
			return err
		}
		return s.checkFolder(ctx, to.Location)
	})
	return fresh, err
}

func (s *Sender) prune(ctx context.Context, to store.Store, old []store.Entry) (failure error) {
	for _, e := range old {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		// One that is locked must not keep all later ones.
		if err := to.Delete(ctx, e); err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		s.Log.Info("delete the old backup " + e.Name())
	}
	return failure
}
