package relation

import "time"

// BackupsBag is what a master knows of the scheduled backups. Every master repeats the newest
// that any has published, so the knowledge outlives the master that took the backup.
type BackupsBag struct {
	// Destination is the URL that the rest is about.
	Destination string `json:"destination"`
	// Since is when the masters first knew of that destination.
	Since time.Time `json:"since"`
	// Last is the newest good backup there. It is zero if there is none yet.
	Last Backup `json:"last,omitzero"`
}

// Backup is a scheduled backup that reached its destination whole.
type Backup struct {
	Taken time.Time `json:"taken"`
	Bytes int64     `json:"bytes"`
}

// Backups sums up what the masters know of the backups at the spec's destination. It is zero
// if the spec has none, and until a master has taken note of a new one.
func (v View) Backups() (all BackupsBag) {
	destination := v.Spec.Backups().Destination.String()
	for _, g := range v.Masters() {
		if bag := v.Records[g.Unit].Backups; bag != nil && bag.Destination == destination {
			all = all.Merge(*bag)
		}
	}
	return all
}

// Merge joins two reports on one destination.
func (b BackupsBag) Merge(other BackupsBag) BackupsBag {
	if b.Since.IsZero() || other.Since.Before(b.Since) {
		b.Destination, b.Since = other.Destination, other.Since
	}
	if other.Last.Taken.After(b.Last.Taken) {
		b.Last = other.Last
	}
	return b
}
