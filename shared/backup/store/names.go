package store

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"coven/shared/agent/api"
	"coven/shared/ledger"
)

// Series is the scheduled backups that one cluster takes from its founding, or a restore, until the next restore.
//
// A restore starts a new series because the cluster that it came from may still run, as in a drill.
// Both then write to one destination, and neither may delete the other's backups.
type Series struct {
	// Model is the model's name, which two clusters may share.
	Model string
	// Cluster is the start of the model's public key, and Etcd the end of etcd's cluster ID. Both are in hex.
	Cluster, Etcd string
}

var unsafeInName = regexp.MustCompile(`[^a-z0-9-]`)

// SeriesOf returns the series that a ledger's cluster writes.
func SeriesOf(model ledger.Key, l ledger.Ledger) Series {
	return Series{
		Model:   cmp.Or(unsafeInName.ReplaceAllString(l.Model, "-"), "model"),
		Cluster: ClusterOf(model),
		Etcd:    fmt.Sprintf("%08x", uint32(l.Cluster.EtcdID)),
	}
}

// ClusterOf returns the part of a name that stands for a model's key.
func ClusterOf(model ledger.Key) string { return fmt.Sprintf("%x", model[:6]) }

// Of returns the entries that belong to the series.
func (s Series) Of(entries []Entry) []Entry {
	return matching(entries, func(e Entry) bool { return e.Series == s })
}

// Entry is a scheduled backup. All but its size is in its name, since the masters cannot read the content.
type Entry struct {
	Series
	Taken time.Time
	Bytes int64
}

const stampLayout = "20060102T150405Z"

var entryName = regexp.MustCompile(`^([a-z0-9-]+)-(\d{8}T\d{6}Z)-([0-9a-f]{12})-([0-9a-f]{8})\.backup$`)

// Name is the backup's name at its destination.
func (e Entry) Name() string {
	return fmt.Sprintf("%s-%s-%s-%s.backup", e.Model, e.Taken.UTC().Format(stampLayout), e.Cluster, e.Etcd)
}

func parseName(name string) (Entry, bool) {
	match := entryName.FindStringSubmatch(name)
	if match == nil {
		return Entry{}, false
	}
	taken, err := time.Parse(stampLayout, match[2])
	return Entry{Series: Series{Model: match[1], Cluster: match[3], Etcd: match[4]}, Taken: taken}, err == nil
}

// Entries returns the files that are scheduled backups, oldest first.
func Entries(files []api.StoredFile) (entries []Entry) {
	for _, f := range files {
		if e, ok := parseName(f.Name); ok && f.Bytes > 0 {
			e.Bytes = f.Bytes
			entries = append(entries, e)
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(a.Taken.Compare(b.Taken), strings.Compare(a.Name(), b.Name())) })
	return entries
}

func matching(entries []Entry, match func(Entry) bool) []Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return !match(e) })
}

// Newest picks the backup to restore from entries that are oldest first, and not empty. The
// series holds what is known of the cluster, which may be nothing. It refuses to guess between clusters.
func (s Series) Newest(entries []Entry) (Entry, error) {
	if ours := matching(entries, func(e Entry) bool { return e.Cluster == s.Cluster }); len(ours) > 0 {
		entries = ours
	} else if named := matching(entries, func(e Entry) bool { return e.Model == s.Model }); len(named) > 0 {
		entries = named
	}
	newest := entries[len(entries)-1]
	if slices.ContainsFunc(entries, func(e Entry) bool { return e.Cluster != newest.Cluster }) {
		return Entry{}, fmt.Errorf("several clusters write there; add the name of one backup to the path. The newest of each: %s", newestOfEach(entries))
	}
	// Names cannot tell a real restore from a drill, so only a cluster's own etcd settles which series is meant.
	if newest.Etcd != s.Etcd && len(newest.Of(entries)) < len(entries) {
		return Entry{}, fmt.Errorf("it has backups from before and after a restore, and the later ones may be those of a restored copy; add the name of one backup to the path. The newest of each: %s", newestOfEach(entries))
	}
	return newest, nil
}

func newestOfEach(entries []Entry) string {
	var names []string
	seen := map[Series]bool{}
	for _, e := range slices.Backward(entries) {
		if !seen[e.Series] {
			seen[e.Series], names = true, append(names, e.Name())
		}
	}
	return strings.Join(names, ", ")
}
