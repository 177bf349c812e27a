package restore

import (
	"context"
	"fmt"
	"io"

	"coven/cli/model"
	"coven/shared/agent/api"
	"coven/shared/backup"
)

// Backup has a master send all that a restore needs, and encrypts it on its way to path.
func Backup(ctx context.Context, m *model.Model, path, passphrase string, overwrite bool) (backup.File, error) {
	return backup.Write(path, passphrase, overwrite, func(w io.Writer) error {
		stream, err := api.AskMasters(m.Store.View(), func(master api.Peer) (io.ReadCloser, error) { return m.Client.Backup(ctx, master) })
		if err != nil {
			return fmt.Errorf("%w; a backup needs a majority of the masters up and in touch", err)
		}
		defer stream.Close()
		_, err = io.Copy(w, stream)
		return err
	})
}
