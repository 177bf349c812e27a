package recovery

import (
	"context"
	"errors"
	"fmt"
	"os"

	"coven/master-agent/internal/etcd"
	"coven/shared/agent/api"
	"coven/shared/backup"
	"coven/shared/backup/store"
	"coven/shared/catalog"
)

// unpack checks a whole backup, and puts its snapshot at a path. If the source is a destination, it takes the newest of the series.
func unpack(ctx context.Context, source api.BackupSource, series store.Series, snapshot string) (backup.File, error) {
	key, err := backup.KeyOf(source)
	if err != nil {
		return backup.File{}, err
	}
	content, at, err := store.Fetch(ctx, source.Location, source.Store, series.Newest)
	if err != nil {
		return backup.File{}, err
	}
	defer content.Close()
	f, err := os.OpenFile(snapshot, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return backup.File{}, err
	}
	b, err := backup.ReadStream(at.String(), content, key, etcd.WithSpaceCheck(f))
	switch {
	case errors.Is(err, backup.ErrNeedsIdentity):
		err = fmt.Errorf("%w; give %s=PATH instead", err, catalog.ParamIdentityFile)
	case errors.Is(err, backup.ErrNeedsPassphrase):
		err = fmt.Errorf("%w; give %s=PATH instead", err, catalog.ParamPassphraseFile)
	}
	return b, errors.Join(err, f.Close())
}

// openSaved checks what the restore action names, and returns the path of its
// snapshot. For a bare snapshot there is no backup to return.
func (rs *Restorer) openSaved(ctx context.Context, source api.BackupSource, scratch string) (snapshot string, b *backup.File, err error) {
	if path := source.Location.Path; source.Location.Bucket == "" && !store.IsFolder(path) {
		encrypted, err := backup.IsEncrypted(path)
		if err != nil {
			return "", nil, fmt.Errorf("cannot restore: %w", err)
		}
		if !encrypted {
			return path, nil, backup.CheckSnapshot(path)
		}
	}
	model := rs.Unit.Replica.Store.Model()
	file, err := unpack(ctx, source, store.SeriesOf(model, rs.Unit.Replica.Ledger()), scratch)
	if err == nil && file.Model() != model {
		err = otherModel(file)
	}
	return scratch, &file, err
}
