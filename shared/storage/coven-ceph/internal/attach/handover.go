package attach

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"coven/shared/host"
	"coven/shared/storage"
	"coven/shared/waiting"
)

// Of all clients, only the driver's own FUSE server for images can take up a new key while its volume is mounted.

const (
	exportFile = "export.json"
	// exportRecheck is how often a server looks for a new key, and handOverRetry its pause after a failure.
	exportRecheck, handOverRetry = time.Second, 15 * time.Second
	handOverTimeout              = 10 * time.Second
)

// HandOver gives the machine's key to the images' servers. It waits a while for them to take it up,
// so that the agent's next report does not ask for the old user to be kept.
func (m *Machine) HandOver(ctx context.Context) error {
	records, err := loadAll()
	var changed []*record
	for _, r := range records {
		export, loadErr := host.Load[Export](r.file(exportFile))
		// A server from before there were user files does not look for a new key.
		if loadErr != nil || export.Config.Credential == m.Config.Credential || !host.Exists(r.file(storage.UserFile)) {
			continue
		}
		export.Config = m.Config
		err, changed = errors.Join(err, host.Save(r.file(exportFile), export)), append(changed, r)
	}
	ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
	defer cancel()
	for _, r := range changed {
		err = errors.Join(err, poll(ctx, func() (bool, error) { return readLine(r.file(storage.UserFile)) == m.Config.User, nil }))
	}
	return err
}

// FollowExport calls reconnect whenever the export at path has another key than the one in use. It runs until ctx ends.
func FollowExport(ctx context.Context, path string, using storage.Credential, reconnect func(storage.Config) error) {
	for waiting.Sleep(ctx, exportRecheck) {
		export, err := host.Load[Export](path)
		if err != nil || export.Config.Credential == using {
			continue
		}
		if err = reconnect(export.Config); err == nil {
			err = os.WriteFile(filepath.Join(filepath.Dir(path), storage.UserFile), []byte(export.Config.User), 0o600)
		}
		if err != nil {
			slog.Warn("cannot take up the new key", "volume", export.Handle, "cause", err)
			waiting.Sleep(ctx, handOverRetry)
			continue
		}
		using = export.Config.Credential
		slog.Info("took up the new key", "volume", export.Handle, "user", using.User)
	}
}
