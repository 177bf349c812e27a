package restore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"coven/cli/model"
	"coven/shared/agent/api"
	"coven/shared/backup"
	"coven/shared/backup/store"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// Source is where "coven restore" reads a backup from.
type Source struct {
	// Location is one backup or a destination. It is not set if the backup comes from Stdin.
	Location catalog.Location
	Stdin    io.Reader
	Store    api.StoreAccess
	Key      backup.Key
	// Model is the name that the operator chose, if any. It picks among the clusters at a destination.
	Model string
}

// Saved is a backup that was read and checked.
type Saved struct {
	backup.File
	// local is its path on this machine, and name its name at its source.
	local, name string
	temporary   bool
}

// Discard deletes the copy that Read made of a pipe or a download.
func (s Saved) Discard() {
	if s.temporary {
		// It is encrypted, and in the folder for temporary files.
		_ = os.Remove(s.local)
	}
}

// Read checks a whole backup. With keep, it is left in a local file that Run can send to a master.
func (s Source) Read(ctx context.Context, h model.Home, keep bool) (saved Saved, err error) {
	content, at, label := io.NopCloser(s.Stdin), s.Location, "from standard input"
	if at.IsSet() {
		if content, at, err = store.Fetch(ctx, at, s.Store, func(entries []store.Entry) (store.Entry, error) { return s.choose(h, entries) }); err != nil {
			return saved, err
		}
		label = at.String()
	}
	defer content.Close()
	saved.local = at.Path
	_, saved.name = at.Split()
	if info, err := os.Stat(at.Path); !keep || at.Bucket == "" && err == nil && info.Mode().IsRegular() {
		saved.File, err = backup.ReadStream(label, content, s.Key, io.Discard)
		return saved, err
	}
	copied, err := os.CreateTemp("", "coven-restore-")
	if err != nil {
		return saved, fmt.Errorf("cannot keep a copy of the backup: %w; set TMPDIR to a folder with room", err)
	}
	saved.local, saved.temporary = copied.Name(), true
	saved.File, err = backup.ReadStream(label, io.TeeReader(content, copied), s.Key, io.Discard)
	if err = errors.Join(err, copied.Close()); err != nil {
		saved.Discard()
	}
	return saved, err
}

// choose picks the newest backup, by what the model's folder tells of the cluster.
func (s Source) choose(h model.Home, entries []store.Entry) (store.Entry, error) {
	series := store.Series{Model: s.Model}
	if first := entries[0].Model; s.Model == "" && !slices.ContainsFunc(entries, func(e store.Entry) bool { return e.Model != first }) {
		series.Model = first
	}
	// A folder that is missing or damaged tells nothing. The restore itself refuses one that it cannot use.
	if m, err := h.Find(series.Model); err == nil {
		// An interrupted restore goes on with its own backup, though the new masters may have sent a later one.
		begun, _ := host.Load[journal](m.Path(model.JournalFile))
		if i := slices.IndexFunc(entries, func(e store.Entry) bool { return e.Name() == begun.Name }); i >= 0 {
			return entries[i], nil
		}
		state, _ := host.Load[model.State](m.Path(model.StateFile))
		view, _ := host.Load[relation.Batch](m.Path(model.ViewFile))
		if l, err := ledger.Open(state.ModelKey, view.Ledger); err == nil {
			series = store.SeriesOf(state.ModelKey, l)
		}
	}
	return series.Newest(entries)
}
