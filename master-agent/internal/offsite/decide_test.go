package offsite

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"

	"coven/shared/backup/store"
	"coven/shared/catalog"
	"coven/shared/relation"
	"coven/shared/spec"
)

var (
	noon = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)
	own  = store.Series{Model: "shop", Cluster: "aaaaaaaaaaaa", Etcd: "00000001"}
)

func hours(n int) time.Time { return noon.Add(time.Duration(n) * time.Hour) }

// takenAt returns backups of a series, at so many hours from noon.
func takenAt(s store.Series, offsets ...int) (entries []store.Entry) {
	for _, n := range offsets {
		entries = append(entries, store.Entry{Series: s, Taken: hours(n), Bytes: 1})
	}
	return entries
}

func TestWhenTheNextIsDue(t *testing.T) {
	for name, c := range map[string]struct {
		stored         []int
		interval, want time.Duration
	}{
		"the first":                 {nil, 24 * time.Hour, 0},
		"an interval on":            {[]int{-48, -24}, 24 * time.Hour, 0},
		"not yet":                   {[]int{-1}, 90 * time.Minute, 30 * time.Minute},
		"a long way off":            {[]int{-1}, 24 * time.Hour, recheckEvery},
		"one that is not confirmed": {[]int{-30, 5000}, 24 * time.Hour, 0},
		"only on request":           {nil, 0, recheckEvery},
	} {
		if got := untilDue(lastOf(takenAt(own, c.stored...), noon), c.interval, noon); got != c.want {
			t.Errorf("%s: due in %s, want %s", name, got, c.want)
		}
	}
	got := fmt.Sprint(retryAfter(1, time.Hour), retryAfter(3, time.Hour), retryAfter(1000, 0), retryAfter(1000, time.Minute))
	if want := "5s 20s 15m0s 1m0s"; got != want {
		t.Errorf("the pauses are %s, want %s", got, want)
	}
}

func TestRetentionDeletesOnlyItsOwnSeries(t *testing.T) {
	namesake, beforeRestore := own, own
	namesake.Cluster, beforeRestore.Etcd = "bbbbbbbbbbbb", "00000002"
	strangers := append(takenAt(namesake, -9, -8), takenAt(beforeRestore, -7, -6)...)
	for name, c := range map[string]struct {
		stored, want []int
		count        int
	}{
		"room left":                   {[]int{-1}, nil, 2},
		"the oldest":                  {[]int{-3, -2, -1}, []int{-3, -2}, 2},
		"the new one is listed":       {[]int{-2, -1, 0}, []int{-2}, 2},
		"the new one sorts as oldest": {[]int{0, 1, 2}, []int{1, 2}, 1},
		"no limit":                    {[]int{-3, -2, -1}, nil, 0},
	} {
		got := surplus(append(strangers, takenAt(own, c.stored...)...), takenAt(own, 0)[0], c.count)
		if want := takenAt(own, c.want...); fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%s: deletes %v, want %v", name, got, want)
		}
	}
}

func TestOverdue(t *testing.T) {
	for name, c := range map[string]struct {
		interval    time.Duration
		since, last time.Time
		want        bool
	}{
		"within the grace":      {24 * time.Hour, hours(-99), hours(-25), false},
		"past it":               {24 * time.Hour, hours(-99), hours(-26), true},
		"a short interval":      {30 * time.Minute, hours(-99), hours(-1), true},
		"a new destination":     {24 * time.Hour, hours(-1), time.Time{}, false},
		"one that never worked": {24 * time.Hour, hours(-2), time.Time{}, true},
		"only on request":       {0, hours(-99), hours(-98), false},
	} {
		options := spec.Backups{Destination: catalog.Location{Path: "/mnt"}, Interval: c.interval}
		if _, got := overdue(options, relation.BackupsBag{Since: c.since, Last: relation.Backup{Taken: c.last}}, noon); got != c.want {
			t.Errorf("%s: overdue is %v", name, got)
		}
	}
}

func TestWhatAMasterPublishes(t *testing.T) {
	bag := func(destination string, since, last time.Time) relation.BackupsBag {
		return relation.BackupsBag{Destination: destination, Since: since, Last: relation.Backup{Taken: last}}
	}
	var never time.Time
	for name, c := range map[string]struct{ published, own, want relation.BackupsBag }{
		"a new destination":      {own: bag("/old", never, hours(-1)), want: bag("/mnt", noon, never)},
		"its own backup":         {bag("/mnt", hours(-9), hours(-2)), bag("/mnt", never, hours(-1)), bag("/mnt", hours(-9), hours(-1))},
		"another master's":       {bag("/mnt", hours(-9), hours(-1)), bag("/mnt", never, hours(-2)), bag("/mnt", hours(-9), hours(-1))},
		"one of a wrong clock's": {bag("/mnt", hours(-9), hours(500)), bag("/mnt", never, hours(-2)), bag("/mnt", hours(-9), hours(-2))},
	} {
		if got := merged(c.published, c.own, "/mnt", noon); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestOnlyAMountedFolderCounts(t *testing.T) {
	mounts, err := mountinfo.GetMountsFromReader(strings.NewReader(`20 1 0:20 / /run rw - tmpfs tmpfs rw
1 1 8:1 / / rw - ext4 /dev/sda1 rw
2 1 8:2 / /var rw - ext4 /dev/sda2 rw
3 1 8:3 / /srv rw - ext4 /dev/sda3 rw
4 1 0:40 / /mnt/nfs rw - autofs systemd-1 rw
5 4 0:41 / /mnt/nfs rw - nfs4 files:/ rw
6 1 8:2 /backups /mnt/bound rw - ext4 /dev/sda2 rw
7 1 8:17 / /mnt/usb\040disk rw - ext4 /dev/sdb1 rw
8 1 0:42 / /mnt/ssh rw - fuse.sshfs files: rw
9 1 0:43 / /mnt/failed rw - autofs systemd-1 rw
10 1 0:44 / /opt/hidden rw - nfs4 files:/ rw
11 1 8:1 /empty /opt rw - ext4 /dev/sda1 rw
`), nil)
	if err != nil {
		t.Fatal(err)
	}
	for folder, want := range map[string]string{
		"/mnt/nfs": "", "/mnt/nfs/shop": "", "/mnt/ssh/shop": "", "/mnt/usb disk": "",
		"/": "own disk", "/mnt/nfs2": "own disk", "/var/backups": "own disk", "/mnt/bound": "own disk", "/opt/hidden": "own disk",
		"/run/backups": "memory", "/srv/backups": "no mount point", "/mnt/failed": "automatic mount",
	} {
		err := checkMount(folder, []string{"/", "/var/lib/etcd"}, mounts)
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", folder, err, want)
		}
	}
}
