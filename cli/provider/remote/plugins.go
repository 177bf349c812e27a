package remote

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"coven/cli/provider/plugin"
)

// plugins are the providers' programs, as one model calls them.
type plugins struct {
	programs string
	store    Store
}

// find returns a provider's program, and the model as it knows it.
func (pl plugins) find(name string) (plugin.Program, plugin.Model, error) {
	program, err := plugin.Find(name, pl.programs)
	if err != nil {
		return program, plugin.Model{}, err
	}
	s, err := pl.store.Settings()
	return program, plugin.Model{Name: pl.store.model, Tag: s.Tag, Dir: pl.store.path(cloudsDir, name), Project: s.Project, Offline: s.Offline}, err
}

func (pl plugins) delete(ctx context.Context, r record) error {
	program, model, err := pl.find(r.Cloud)
	if err != nil {
		return err
	}
	return program.Destroy(ctx, model, r.ID)
}

// deleteAll has each program remove what else it made, such as a network.
func (pl plugins) deleteAll(ctx context.Context) error {
	entries, err := os.ReadDir(pl.store.path(cloudsDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, e := range entries {
		program, model, failure := pl.find(e.Name())
		if failure == nil {
			failure = program.DestroyAll(ctx, model)
		}
		err = errors.Join(err, failure)
	}
	return err
}
