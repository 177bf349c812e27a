package actions

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/transfer"
	"coven/shared/agent/api"
	"coven/shared/atomicfile"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/payload/build"
)

// SupplySuite gives an e2e unit upstream's tests, unless it has them: those of the
// payload in dir if that is set, and otherwise those of the cluster's version.
func SupplySuite(ctx context.Context, m *model.Model, g ledger.Grant, dir string, images catalog.Images, progress progress.Reporter) error {
	suite, err := findSuite(ctx, m, dir, images, progress)
	if err != nil {
		return err
	}
	// A copy that is damaged is made again.
	var sums bytes.Buffer
	for _, f := range append(suite.ForRole(catalog.E2E), payload.File{Path: payload.ManifestName, SHA256: suite.ID}) {
		fmt.Fprintf(&sums, "%s  %s\n", f.SHA256, path.Join(api.SuiteDir, f.Path))
	}
	if _, err := m.Machines.Machine(g.Machine).Run(ctx, &sums, "sha256sum", "--check", "--status"); err == nil {
		return nil
	}
	if t, err := m.Client.Task(ctx, api.PeerOf(g), 0); err == nil && t.Outcome == nil {
		return fmt.Errorf("this run needs other files than task %s:%d may be using; wait for that, or cancel it", g.Unit, t.Number)
	}
	progress.Set(string(g.Unit), "copying the tests of Kubernetes "+suite.Kubernetes)
	return m.Machines.Machine(g.Machine).Upload(ctx, transfer.PayloadFiles(suite, suite.ForRole(catalog.E2E), api.SuiteDir))
}

func findSuite(ctx context.Context, m *model.Model, dir string, images catalog.Images, progress progress.Reporter) (p *payload.Payload, err error) {
	if dir != "" {
		if p, err = payload.Open(dir); err == nil && !p.HasSuite() {
			err = fmt.Errorf("payload %s lacks upstream's tests; build it again, adding --with %s", p.Dir, payload.Suite)
		}
		return p, err
	}
	if p, err = m.Payload(ctx, progress); err != nil || p.HasSuite() {
		return p, err
	}
	v := build.Variant{Kubernetes: p.Kubernetes, With: []string{payload.Suite, payload.StandIns}, Arch: p.Arch}
	cached, built := v.Cached(m.Artifacts.Cache)
	if !built && images == catalog.OfficialImages {
		v.With = v.With[:1]
		cached, built = v.Cached(m.Artifacts.Cache)
	}
	switch {
	case built:
		return cached, nil
	case v.Check() != nil:
		return nil, fmt.Errorf("the model's payload lacks upstream's tests, and this Coven has no pins for Kubernetes %s; "+
			"build that payload again, adding --with %s,%s, and name it with --payload", p.Kubernetes, payload.Suite, payload.StandIns)
	}
	return m.Artifacts.BuildPayload(ctx, v, progress)
}

// FetchResult copies a result file of an e2e unit to this host, and returns its path. Each
// run gets a folder of its own in dir, or else in the model's folder.
func FetchResult(ctx context.Context, m *model.Model, g ledger.Grant, remote, dir string) (local string, err error) {
	name := filepath.Join(path.Base(path.Dir(remote)), path.Base(remote))
	if !filepath.IsLocal(name) {
		return "", fmt.Errorf("%q is not the name of a result", remote)
	}
	local = filepath.Join(cmp.Or(dir, m.Path("results")), name)
	body, err := m.Client.Result(ctx, api.PeerOf(g), remote)
	if err == nil {
		err = errors.Join(atomicfile.Copy(local, body), body.Close())
	}
	if err != nil {
		return "", fmt.Errorf("cannot fetch %s from %s: %w", remote, g.Unit, err)
	}
	return filepath.Abs(local)
}
