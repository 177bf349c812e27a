package model

import (
	"cmp"
	"errors"
	"fmt"

	"coven/shared/format"
	"coven/shared/host"
	"coven/shared/relation"
)

// checkVersion refuses a folder that a newer Coven has written to, before any
// command acts on a part of it.
func (m *Model) checkVersion() error {
	_, stateErr := host.LoadCache[State](m.Path(StateFile))
	_, viewErr := host.LoadCache[relation.Batch](m.Path(ViewFile))
	return cmp.Or(stateErr, viewErr, host.CheckVersions(m.Dir, "*.json", "local/*.json", "local/machines/*.json", "remote/*.json", "remote/machines/*.json"))
}

// merge adds a batch to the view. It fails only for what a newer Coven wrote. Other refusals are
// expected: a unit that lags, or the folder, may still have the record of a removed unit.
func (m *Model) merge(b relation.Batch) error {
	if err := m.Store.Merge(b); errors.Is(err, format.ErrNewer) {
		return fmt.Errorf("cannot work on model %s: %w", m.Name, err)
	}
	return nil
}
