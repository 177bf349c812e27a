package catalog

import (
	"fmt"
	"strconv"
	"time"
)

// The options of the scheduled snapshots.
const (
	OptSnapshotInterval = "snapshot-interval"
	OptSnapshotCount    = "snapshot-count"
)

// The actions that save a cluster and bring it back, and their parameters.
const (
	ActBackup        = "backup"
	ActRestore       = "restore"
	ActBackupNow     = "backup-now"
	ActListBackups   = "list-backups"
	ActListSnapshots = "list-snapshots"
	ActRecoverQuorum = "recover-quorum"

	ParamSaveFirst       = "save-first"
	ParamPath            = "path"
	ParamPassphraseFile  = "passphrase-file"
	ParamIdentityFile    = "identity-file"
	ParamCredentialsFile = "credentials-file"
	ParamCAFile          = "ca-file"
	ParamLost            = "lost"
)

const (
	minSnapshotInterval = 10 * time.Second
	maxSnapshotCount    = 1000
)

var backupOptions = []Option{
	{
		Name:        OptSnapshotInterval,
		Description: "Time between the snapshots of etcd that each master keeps on its own disk, such as 30m or 6h. 0 takes none.",
		Default:     "6h",
		parse:       into(ParseSnapshotInterval, func(s *Settings, v time.Duration) { s.SnapshotInterval = v }),
	},
	{
		Name:        OptSnapshotCount,
		Description: "How many scheduled snapshots each master keeps. The oldest goes first.",
		Default:     "4",
		parse:       into(ParseSnapshotCount, func(s *Settings, v int) { s.SnapshotCount = v }),
	},
}

var lostMasters = Param{
	Name: ParamLost, Type: String,
	Description: "The masters that are gone for good, separated by commas or spaces. They are revoked. Each that does not answer must be named.",
}

var backupActions = []Action{
	{
		Name:        ActBackup,
		Description: "Write an encrypted backup on this master, and return its path and checksum. Copy it off the machine.",
		Params: []Param{
			{Name: ParamPassphraseFile, Type: String, Description: "A file on this master that holds the passphrase.", Required: true},
			{Name: ParamPath, Type: String, Description: "Where to write it; the file must not exist. By default a new one in the unit's state folder."},
		},
	},
	{Name: ActBackupNow, Description: "Send a backup to " + OptBackupDestination + " ahead of the schedule, and return its URL. It counts as a scheduled one."},
	{Name: ActListBackups, Description: "List this cluster's scheduled backups at " + OptBackupDestination + "."},
	{Name: ActListSnapshots, Description: "List the snapshots of etcd that this master keeps."},
	{
		Name:        ActRecoverQuorum,
		Description: "After most masters were lost for good: bring the cluster back from this master's own data.",
		Params:      []Param{lostMasters},
	},
	{
		Name:        ActRestore,
		Description: "Replace the cluster's data with that of a backup or a snapshot. Later writes are lost.",
		Params: []Param{
			{Name: ParamPath, Type: String, Description: "A backup or a snapshot on this master, or the URL of a backup. A destination's URL or folder means its newest backup.", Required: true},
			{Name: ParamPassphraseFile, Type: String, Description: "For a backup: a file on this master that holds the passphrase."},
			{Name: ParamIdentityFile, Type: String, Description: "For a scheduled backup: a file on this master with a recipient's private age key. Delete it afterwards."},
			{Name: ParamCredentialsFile, Type: String, Description: "For an S3 store: a file on this master to use in place of " + OptBackupCredentials + "."},
			{Name: ParamCAFile, Type: String, Description: "For an S3 store: a file on this master to use in place of " + OptBackupCA + "."},
			{Name: ParamForce, Type: Boolean, Description: "Go on although etcd works.", Default: "false"},
			{Name: ParamSaveFirst, Type: Boolean, Description: "If etcd works, keep a snapshot of the present data.", Default: "true"},
			lostMasters,
		},
	},
}

// ParseSnapshotInterval returns zero if no snapshots are to be taken.
func ParseSnapshotInterval(value string) (time.Duration, error) {
	d, err := time.ParseDuration(value)
	if err != nil || d != 0 && d < minSnapshotInterval {
		return 0, fmt.Errorf("%q is not an interval; give a time from %s up, such as 6h, or 0 for no snapshots", value, minSnapshotInterval)
	}
	return d, nil
}

// ParseSnapshotCount refuses a count that would keep nothing.
func ParseSnapshotCount(value string) (int, error) {
	n, err := strconv.Atoi(value)
	if err != nil || n < 1 || n > maxSnapshotCount {
		return 0, fmt.Errorf("%q is not a count; give a whole number from 1 to %d", value, maxSnapshotCount)
	}
	return n, nil
}
