package transfer

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"coven/shared/host"
)

func TestOnlyWhatIsLackingIsNamed(t *testing.T) {
	payloads := t.TempDir()
	dir := filepath.Join(payloads, "new")
	for path, content := range map[string]string{"new/bin/held": "held", "new/bin/damaged": "x", "old/cni/shared": "shared", "old/bin/changed": "x"} {
		if err := host.Public(filepath.Join(payloads, path), []byte(content)).Write(); err != nil {
			t.Fatal(err)
		}
	}
	var list bytes.Buffer
	for _, name := range []string{"bin/held", "bin/damaged", "cni/shared", "bin/changed", "bin/absent"} {
		fmt.Fprintln(&list, host.Digest([]byte(filepath.Base(name))), name)
	}
	cmd := exec.CommandContext(t.Context(), "sh", "-c", lacksScript, dir, payloads)
	cmd.Stdin = &list
	if out, err := cmd.Output(); err != nil || string(out) != "bin/damaged\nbin/changed\nbin/absent\n" {
		t.Errorf("got %q, %v", out, err)
	}
	if data, err := os.ReadFile(filepath.Join(dir, "cni/shared")); err != nil || string(data) != "shared" {
		t.Errorf("the other payload's file was not taken: %q, %v", data, err)
	}
}

type recorder struct {
	lines []string
}

func (*recorder) Note(string)             {}
func (*recorder) Live() bool              { return false }
func (r *recorder) Set(name, text string) { r.lines = append(r.lines, name+": "+text) }

func TestACopyShowsItsProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var progress recorder
		r := Machine{ID: "2"}.Meter(&progress, "worker/1")(strings.NewReader(strings.Repeat("x", 4<<20)), 4<<20)
		for range 4 {
			time.Sleep(3 * time.Second)
			if _, err := io.CopyN(io.Discard, r, 1<<20); err != nil {
				t.Fatal(err)
			}
		}
		want := []string{"worker/1: copying to machine 2: 1 of 4 MiB", "worker/1: copying to machine 2: 3 of 4 MiB"}
		if !slices.Equal(progress.lines, want) {
			t.Errorf("got %q, want %q", progress.lines, want)
		}
	})
}
