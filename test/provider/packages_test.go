//go:build cluster

package provider

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"coven/cli/provider"
	"coven/cli/provider/local"
)

// installDemo fails if apt so much as tries a mirror.
const installDemo = "{ apt-get update --error-on=any && apt-get install --yes demo; } >/dev/null; cat /demo"

// offerDemo offers a repository with the package demo, and then deletes it.
func offerDemo(ctx context.Context, m *model) error {
	dir := filepath.Join(filepath.Dir(m.dir), "repository")
	const script = `umask 022; mkdir -p "$0/tree/DEBIAN"; cd "$0"; echo installed >tree/demo
		printf 'Package: demo\nVersion: 1\nArchitecture: all\nMaintainer: nobody\nDescription: a test\n' | tee Packages >tree/DEBIAN/control
		dpkg-deb --root-owner-group --build tree demo.deb; rm -r tree
		printf 'Filename: ./demo.deb\nSize: %s\nSHA256: %.64s\n' $(stat -c %s demo.deb) "$(sha256sum demo.deb)" >>Packages`
	if out, err := exec.CommandContext(ctx, "sh", "-ec", script, dir).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return errors.Join(m.OfferPackages(ctx, dir), m.OfferPackages(ctx, dir), os.RemoveAll(dir))
}

func TestOfferedPackages(t *testing.T) {
	m := newModel(t, true, 1)
	m.expect(t, "0", "apt-cache policy demo 2>&1", "")
	wantError(t, m.OfferPackages(t.Context(), t.TempDir()), "not a repository")
	must(t, offerDemo(t.Context(), m))
	m.expect(t, "0", installDemo, "installed")
	m.expect(t, "0", "touch /srv/packages/x 2>/dev/null || echo read-only", "read-only")

	_, err := m.Create(t.Context(), provider.Request{ID: "1", Hostname: "later"}, local.Preload{})
	must(t, errors.Join(err, m.Act(t.Context(), "1", provider.Kill), m.Act(t.Context(), "1", provider.Start)))
	m.expect(t, "1", installDemo, "installed")
}
