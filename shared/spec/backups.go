package spec

import (
	"fmt"
	"time"

	"coven/shared/catalog"
)

// Backups is the options of the scheduled backups.
type Backups struct {
	Destination catalog.Location
	Recipients  catalog.Recipients
	Credentials SecretRef
	// CA is PEM.
	CA string
	// Interval is zero if backups are taken only on request.
	Interval time.Duration
	// Count is zero if none is ever deleted.
	Count int
}

// Backups returns the options of the scheduled backups.
func (s Spec) Backups() Backups {
	return s.Master().backups()
}

func (a Application) backups() Backups {
	v := a.Settings()
	return Backups{v.BackupDestination, v.BackupRecipients, a.secret(catalog.OptBackupCredentials), v.BackupCA, v.BackupInterval, v.BackupCount}
}

// Scheduled reports whether backups are taken without anyone asking.
func (b Backups) Scheduled() bool { return b.Destination.IsSet() && b.Interval > 0 }

// checkBackupOptions refuses a destination that no backup could be written to.
func (a Application) checkBackupOptions(name string, p *parsed) (faults []*FieldError) {
	b := a.backups()
	lacks := func(format string, args ...any) {
		faults = append(faults, &FieldError{App: name, Option: catalog.OptBackupDestination, Err: fmt.Errorf(format, args...)})
	}
	if b.Destination.IsSet() && len(b.Recipients) == 0 && p.faults[catalog.OptBackupRecipients] == nil {
		lacks("a backup holds all the cluster's keys, so it must be encrypted; make a key with age-keygen, and set %s to its public half", catalog.OptBackupRecipients)
	}
	if b.Destination.Bucket != "" && b.Credentials == "" {
		lacks("the store needs credentials too; set %s", catalog.OptBackupCredentials)
	}
	return faults
}
