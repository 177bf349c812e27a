package deploy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"coven/cli/enrol"
	"coven/cli/model"
	"coven/cli/progress"
)

// Destroy removes the model's machines and its folder, whatever state they are in.
// With force it gives up on the remote machines that cannot be removed.
func Destroy(ctx context.Context, m *model.Model, force bool, progress progress.Reporter) error {
	return m.Locked(ctx, progress, func() error {
		// A folder that cannot be read is destroyed all the same.
		if m.Load() == nil && enrol.UnitsOnUnknownHosts(m) != nil && !force {
			return fmt.Errorf("this folder does not know the hosts of %s, which would go on running; deploy again with --hosts listing them, or add --force", strings.Join(enrol.UnitsOnUnknownHosts(m), ", "))
		}
		return destroy(ctx, m, force, progress)
	})
}

func destroy(ctx context.Context, m *model.Model, force bool, progress progress.Reporter) error {
	// The view goes first, so that a command that is watching starts nothing anew.
	err := errors.Join(os.RemoveAll(m.Path(model.StateFile)), os.RemoveAll(m.Path(model.JournalFile)), os.RemoveAll(m.Path(model.ViewFile)), m.Balancer.Stop(ctx))
	if left := m.Machines.Destroy(ctx, force, progress); left != nil {
		return errors.Join(err, left)
	} else if err != nil {
		return fmt.Errorf("%w; run the command again", err)
	}
	if err := os.RemoveAll(m.Dir); err != nil {
		return fmt.Errorf("cannot remove the folder of model %s: %w", m.Name, err)
	}
	return nil
}
