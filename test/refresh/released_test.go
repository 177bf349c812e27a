//go:build cluster

package refresh

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/templates/metricsserver"
	h "coven/test/harness"
)

// releasedCommit is the oldest release whose clusters and backups must keep working.
// Its programs give this as their version.
const releasedCommit = "32e1b3a"

// buildReleased builds that commit from the history, with its own payload.
func buildReleased(t *testing.T) release {
	t.Helper()
	dir := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), filepath.Join(h.Top, "scripts", "build-commit"), releasedCommit, dir).CombinedOutput(); err != nil {
		t.Fatalf("cannot build commit %s: %v\n%s", releasedCommit, err, out)
	}
	return release(dir)
}

// newOption is one of the masters' that the released Coven lacks, and whose default restarts something.
func newOption(t *testing.T) catalog.Option {
	t.Helper()
	options := catalog.ForRole(catalog.Master).Options
	i := slices.IndexFunc(options, func(o catalog.Option) bool {
		// The release has enable-metrics, with another default.
		return o.Before != nil && o.Fixed == "" && o.Name != metricsserver.Addon.Switch.Name
	})
	if i < 0 {
		t.Fatal("no option of the masters has a new default")
	}
	return options[i]
}

// release is a folder with coven and its agents.
type release string

// withWorker is a copy of the release whose worker's agent is that text.
func (r release) withWorker(t *testing.T, text string) release {
	t.Helper()
	dir := t.TempDir()
	program, err := os.ReadFile(filepath.Join(string(r), "coven"))
	h.Must(t, err)
	h.Must(t, os.WriteFile(filepath.Join(dir, "coven"), program, 0o700))
	h.Must(t, os.WriteFile(filepath.Join(dir, "worker-agent"), []byte(text), 0o700))
	return release(dir)
}

func (r release) command(t *testing.T, m *h.Model, args ...string) *exec.Cmd {
	cmd := m.Command(t.Context(), args...)
	cmd.Path = filepath.Join(string(r), "coven")
	return cmd
}

// run runs the release's coven, which must exit with code.
func (r release) run(t *testing.T, m *h.Model, code int, args ...string) string {
	t.Helper()
	cmd := r.command(t, m, args...)
	out, err := cmd.CombinedOutput()
	t.Logf("coven %s\n%s", strings.Join(args, " "), out)
	if cmd.ProcessState.ExitCode() != code {
		t.Fatalf("got %v, want exit status %d", err, code)
	}
	return string(out)
}
