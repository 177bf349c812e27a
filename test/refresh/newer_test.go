//go:build cluster

package refresh

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	h "coven/test/harness"
	"coven/test/source"
)

// What the newer Coven has, and this one lacks.
const (
	newVersion = "v99.0.0"
	newOption  = "novelty"
	newField   = `"novelty":"in the record"`
)

var edits = []struct{ file, from, to string }{
	{"shared/catalog/options.go", "var nodeOptions = []Option{", `var nodeOptions = []Option{{Name: "` + newOption + `", Default: "on"},`},
	{"shared/relation/record.go", "type Record struct {", "type Record struct {\nNovelty string `json:\"novelty\"`"},
	{"shared/relation/signed.go", "r.APIVersion = APIVersion", `r.APIVersion, r.Novelty = APIVersion, "in the record"`},
}

// buildNewer compiles the checkout with those edits into dir.
func buildNewer(dir string) error {
	var overlay struct{ Replace map[string]string }
	overlay.Replace = map[string]string{}
	for i, e := range edits {
		original, edited := filepath.Join(h.Top, e.file), filepath.Join(dir, fmt.Sprint("edit", i))
		text, err := os.ReadFile(original)
		if err != nil {
			return err
		}
		if bytes.Count(text, []byte(e.from)) != 1 {
			return fmt.Errorf("%s does not have %q once", e.file, e.from)
		}
		if err := os.WriteFile(edited, bytes.Replace(text, []byte(e.from), []byte(e.to), 1), 0o600); err != nil {
			return err
		}
		overlay.Replace[original] = edited
	}
	// Strings always encode.
	data, _ := json.Marshal(overlay)
	if err := os.WriteFile(filepath.Join(dir, "overlay.json"), data, 0o600); err != nil {
		return err
	}
	cmd := source.Go("build", "-overlay", filepath.Join(dir, "overlay.json"), "-o", dir,
		"-ldflags", "-s -w -X coven/shared/version.Version="+newVersion, "./cli", "./master-agent", "./worker-agent")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("cannot build the newer Coven: %w\n%s", err, out)
	}
	return os.Rename(filepath.Join(dir, "cli"), filepath.Join(dir, "coven"))
}

// release is a folder with coven and its agents.
type release string

// withWorker is a copy of the release whose worker's agent is that text.
func (r release) withWorker(t *testing.T, text string) release {
	t.Helper()
	dir := t.TempDir()
	h.Must(t, os.Link(filepath.Join(string(r), "coven"), filepath.Join(dir, "coven")))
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
