package restore

import (
	"context"
	"errors"
	"fmt"
	"io"

	"coven/cli/model"
	"coven/shared/agent/api"
	"coven/shared/backup"
	"coven/shared/backup/store"
	"coven/shared/catalog"
)

// Backup has a master send all that a restore needs, and encrypts it on its way to path.
func Backup(ctx context.Context, m *model.Model, path string, passphrase backup.Passphrase, overwrite bool) (backup.File, error) {
	return backup.Write(path, passphrase, overwrite, func(w io.Writer) error {
		packed, err := askForBackup(ctx, m)
		if err != nil {
			return err
		}
		defer packed.Close()
		_, err = io.Copy(w, packed)
		return err
	})
}

// BackupToPipe is Backup for an output that cannot be read back.
func BackupToPipe(ctx context.Context, m *model.Model, w io.Writer, passphrase backup.Passphrase) (backup.File, error) {
	packed, err := askForBackup(ctx, m)
	if err != nil {
		return backup.File{}, err
	}
	defer packed.Close()
	return backup.Stream(w, passphrase, packed)
}

func askForBackup(ctx context.Context, m *model.Model) (io.ReadCloser, error) {
	packed, err := api.AskMasters(m.Store.View(), func(master api.Peer) (io.ReadCloser, error) { return m.Client.Backup(ctx, master) })
	if err != nil {
		return nil, fmt.Errorf("%w; a backup needs a majority of the masters up and in touch", err)
	}
	return packed, nil
}

// BackupNow has the leader, or else another master, send a backup to the model's destination.
func BackupNow(ctx context.Context, m *model.Model) (api.Results, error) {
	outcome, err := api.AskMasters(m.Store.View(), func(master api.Peer) (api.Outcome, error) {
		return m.Client.Action(ctx, master, catalog.ActBackupNow, catalog.Args{}, func(api.Event) {})
	})
	if err == nil && outcome.Failure != "" {
		err = errors.New(outcome.Failure)
	}
	return outcome.Results, err
}

// StoredBackups has a master list the model's destination, with the model's credentials.
func StoredBackups(ctx context.Context, m *model.Model) ([]store.Entry, error) {
	files, err := api.AskMasters(m.Store.View(), func(master api.Peer) ([]api.StoredFile, error) { return m.Client.StoredBackups(ctx, master) })
	return store.Entries(files), err
}
