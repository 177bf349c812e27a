package model

import (
	"context"
	"fmt"
	"os"

	"coven/shared/agent/api"
	"coven/shared/payload"
	"coven/shared/relation"
	"coven/shared/spec"
)

// LoadImage puts an image archive in the spec, so that every node, present and
// future, imports and pins it. It returns the names of its images.
func (m *Model) LoadImage(ctx context.Context, path string, progress Progress) ([]string, error) {
	sum, size, err := payload.Checksum(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the archive: %w", err)
	}
	if size > api.MaxImageBytes {
		return nil, fmt.Errorf("%s is over the limit of %d GiB", path, api.MaxImageBytes>>30)
	}
	o, err := m.Observe(ctx)
	if err != nil {
		return nil, err
	}
	// One master is enough: nodes fetch the archive from each other.
	names, err := api.AskMasters(o.View, func(master api.Peer) ([]string, error) {
		archive, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer archive.Close()
		progress.Set(string(master.Unit), fmt.Sprintf("receiving %s (%d MiB)", path, size>>20))
		return m.client.Upload(ctx, master, sum, archive)
	})
	if err != nil {
		return nil, fmt.Errorf("cannot load %s: %w", path, err)
	}
	_, err = m.Propose(ctx, relation.Proposal{Load: &spec.Image{SHA256: sum, Names: names}})
	return names, err
}
