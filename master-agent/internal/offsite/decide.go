package offsite

import (
	"slices"
	"time"

	"coven/shared/backup/store"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/relation"
	"coven/shared/spec"
)

const (
	// clockSkew is how far ahead of this master's clock a backup's time may be, and still be believed.
	clockSkew = 5 * time.Minute
	// A backup may be late by half its interval, within these bounds, before it is overdue.
	minGrace, maxGrace = 20 * time.Second, time.Hour
	// The pause after a failure doubles between these bounds.
	minRetry, maxRetry = 5 * time.Second, 15 * time.Minute
	// recheckEvery is how often the leader looks at the destination while no backup is due.
	recheckEvery = time.Hour
)

// lastOf returns the newest good one of a series' backups, which come oldest first. confirmed is the time of the
// last that a master has read back. A later copy may have failed its check, or be dated by a wrong clock.
func lastOf(series []store.Entry, confirmed time.Time) relation.Backup {
	for _, e := range slices.Backward(series) {
		if !e.Taken.After(confirmed) {
			return relation.Backup{Taken: e.Taken, Bytes: e.Bytes}
		}
	}
	return relation.Backup{}
}

func inFuture(t, now time.Time) bool { return t.After(now.Add(clockSkew)) }

// untilDue is the time left until the next backup. It is zero if one is due, and at most recheckEvery.
func untilDue(last relation.Backup, interval time.Duration, now time.Time) time.Duration {
	if interval == 0 {
		return recheckEvery
	}
	return min(max(last.Taken.Add(interval).Sub(now), 0), recheckEvery)
}

// retryAfter is the pause after a number of failures in a row.
func retryAfter(failures int, interval time.Duration) time.Duration {
	pause := min(minRetry<<min(failures-1, 16), maxRetry)
	if interval > 0 {
		return min(pause, interval)
	}
	return pause
}

// surplus returns the backups to delete now that fresh is whole: the oldest of its own series, beyond count.
func surplus(all []store.Entry, fresh store.Entry, count int) []store.Entry {
	if count == 0 {
		return nil
	}
	others := slices.DeleteFunc(fresh.Of(all), func(e store.Entry) bool { return e.Name() == fresh.Name() })
	return others[:max(0, len(others)-(count-1))]
}

// The codes of the conditions. All are warnings, since the cluster itself works.
const (
	codeFailed    health.Code = "backup-failed"
	codeOverdue   health.Code = "backup-overdue"
	codeRetention health.Code = "backup-retention-failed"
	codeFolder    health.Code = "backup-folder-unusable"
)

// overdue returns the warning for a backup that should have been there by now.
func overdue(options spec.Backups, known relation.BackupsBag, now time.Time) (health.Condition, bool) {
	grace := min(max(options.Interval/2, minGrace), maxGrace)
	due, cause := known.Since, "no backup has reached "+known.Destination+" yet"
	if taken := known.Last.Taken; !taken.IsZero() {
		due, cause = taken.Add(options.Interval), "the last good backup is from "+taken.UTC().Format(time.RFC3339)
	}
	warning := health.Warning(codeOverdue, "%s, and %s is %s", cause, catalog.OptBackupInterval, options.Interval).
		WithFix("run the action %s, which takes one or says why it cannot", catalog.ActBackupNow).Because(codeFailed, codeFolder)
	return warning, options.Scheduled() && now.After(due.Add(grace))
}

// merged is what a master publishes: what all masters have published of the destination, and what it has seen itself.
func merged(published, own relation.BackupsBag, destination string, now time.Time) relation.BackupsBag {
	if published.Since.IsZero() || inFuture(published.Since, now) {
		published.Destination, published.Since = destination, now.UTC().Truncate(time.Second)
	}
	if inFuture(published.Last.Taken, now) {
		published.Last = relation.Backup{}
	}
	if own.Destination == destination && own.Last.Taken.After(published.Last.Taken) && !inFuture(own.Last.Taken, now) {
		published.Last = own.Last
	}
	return published
}
