package losses

import (
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/spec"
)

func TestFewerBackupsAreNamed(t *testing.T) {
	with := func(destination, interval, count string) ledger.Ledger {
		return ledgerWith(spec.Options{catalog.OptBackupDestination: destination, catalog.OptBackupInterval: interval, catalog.OptBackupCount: count}, spec.Secrets{})
	}
	const stops, deletes = "stop the scheduled backups to /mnt", "delete all but the newest 5 of the cluster's backups at /mnt, since backup-count goes down"
	for name, c := range map[string]struct {
		now, next ledger.Ledger
		want      string
	}{
		"the first destination": {with("", "1h", "9"), with("/mnt", "1h", "5"), ""},
		"another destination":   {with("/mnt", "1h", "5"), with("/other", "2h", "9"), ""},
		"no limit":              {with("/mnt", "1h", "5"), with("/mnt", "1h", "0"), ""},
		"a limit":               {with("/mnt", "1h", "0"), with("/mnt", "1h", "5"), deletes},
		"a lower limit":         {with("/mnt", "1h", "9"), with("/mnt", "1h", "5"), deletes},
		"no interval":           {with("/mnt", "1h", "5"), with("/mnt", "0", "5"), stops},
		"no destination":        {with("/mnt", "1h", "9"), with("", "1h", "5"), stops},
	} {
		if got := strings.Join(Change{Now: c.now, Next: c.next}.OfOptions(), "; "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
