package transfer

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"path"
	"slices"
	"strings"

	"coven/cli/progress"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/install"
	"coven/shared/ledger"
	"coven/shared/payload"
)

var (
	//go:embed lacks.sh
	lacksScript string
	//go:embed store.sh
	storeScript string
)

// CopyPayload makes dir a copy of a role's part of a payload. The manifest
// comes last, so a copy that has it is whole.
func (m Machine) CopyPayload(ctx context.Context, p *payload.Payload, role catalog.Role, dir string, show install.Meter) error {
	wanted := p.ForRole(role)
	if !m.CheapCopies {
		var list bytes.Buffer
		for _, f := range wanted {
			fmt.Fprintln(&list, f.SHA256, f.Path)
		}
		out, err := m.Run(ctx, &list, "sh", "-c", lacksScript, dir, host.PayloadsDir)
		if err != nil {
			return fmt.Errorf("cannot tell what machine %s lacks: %w", m.ID, err)
		}
		lacking := strings.Split(string(out), "\n")
		wanted = slices.DeleteFunc(wanted, func(f payload.File) bool { return !slices.Contains(lacking, f.Path) })
	}
	var size int64
	for _, f := range wanted {
		size += f.Size
	}
	return m.send(ctx, PayloadFiles(p, wanted, dir), show, size)
}

// AddPayload gives a running node another payload, unless it has that one. It copies to a
// folder beside the payload's place and then renames it, so the agent never sees a partial copy.
func (m Machine) AddPayload(ctx context.Context, g ledger.Grant, p *payload.Payload, progress progress.Reporter) error {
	dir := host.PayloadDir(p.ID)
	if _, err := m.Run(ctx, nil, "test", "-f", path.Join(dir, payload.ManifestName)); err == nil {
		return nil
	}
	progress.Set(string(g.Unit), "copying Kubernetes "+p.Kubernetes)
	// A copy that was cut short goes on from what is there.
	partial := path.Join(host.Root, ".incoming-"+p.ID)
	if _, err := m.Run(ctx, nil, "rm", "-rf", dir); err != nil {
		return fmt.Errorf("cannot prepare %s: %w", g.Unit, err)
	}
	if err := m.CopyPayload(ctx, p, g.Role, partial, m.Meter(progress, g.Unit)); err != nil {
		return err
	}
	if _, err := m.Run(ctx, nil, "sh", "-c", storeScript, partial, dir); err != nil {
		return fmt.Errorf("cannot store the payload on %s: %w", g.Unit, err)
	}
	progress.Set(string(g.Unit), "has Kubernetes "+p.Kubernetes)
	return nil
}
