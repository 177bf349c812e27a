//go:build cluster

package tutorial

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kballard/go-shellquote"

	"coven/shared/payload/build"
	"coven/templates/ingress"
	h "coven/test/harness"
	"coven/test/manual"
)

func TestMain(m *testing.M) { h.Main(m) }

const (
	postgresImage = "postgres:18.6"
	minifluxImage = "miniflux/miniflux:2.3.5"
	// loading is the one section whose commands need a registry. The test loads its own images there.
	loading = "If the nodes reach no registry"
	// listed is the stored category, in the list of all.
	listed = `"title":"Witchcraft"`
)

// shows has what each section must print, in this order.
var shows = map[string][]string{
	"Make a cluster":                     {`failed: "0"`},
	loading:                              nil,
	"Start the database":                 {"data-db-0", "Bound", "local-path"},
	"Start the web tier":                 {"Open http://", listed, `pod "db-0" deleted`, listed},
	"Give it a host name":                {listed},
	"Close the database to other pods":   {"accepting connections", "no response", listed},
	"Scale with the load":                {"Deployment/web", "CPU(cores)", "web-"},
	"Move the data to Ceph":              {"data-db-0", "Bound", "ceph-xfs"},
	"Take a snapshot, and go back to it": {"condition met", "TRUNCATE TABLE", listed},
	"Clean up":                           {"is destroyed"},
}

const marker = "\n=== section: "

// script joins the page's commands, with a marker before each section.
func script(t *testing.T, page manual.Page) string {
	var text strings.Builder
	for _, heading := range page.Headings {
		blocks := strings.Join(page.Under(heading), "")
		if blocks == "" {
			continue
		}
		if heading == loading {
			h.Contains(t, blocks, postgresImage, minifluxImage, ingress.Image[strings.LastIndex(ingress.Image, "/")+1:])
			blocks = ""
			for _, archive := range []string{packPostgres(t), h.PackImage(t, minifluxImage, h.Tool(t, "miniflux", "miniflux.app")), h.TraefikImage(t)} {
				blocks += shellquote.Join("coven", "load-image", archive) + "\n"
			}
		}
		fmt.Fprintf(&text, "echo %s; date +%%T\n%s", shellquote.Join(marker+heading), blocks)
	}
	return text.String()
}

func TestTutorial(t *testing.T) {
	pages, err := manual.Pages()
	h.Must(t, err)
	cache, err := build.DefaultCache()
	h.Must(t, err)
	m := h.New(t)
	// The page writes a file in the home folder, and make needs the real one for Go's caches.
	text := strings.ReplaceAll(script(t, pages["docs/tutorial.md"]), "$HOME/", t.TempDir()+"/")

	deadline, _ := t.Deadline()
	ctx, cancel := context.WithTimeout(t.Context(), min(20*time.Minute, max(time.Until(deadline)-time.Minute, time.Minute)))
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-ec", text)
	cmd.Dir, cmd.Env = h.Top, append(os.Environ(), "COVEN_HOME="+m.Home, "COVEN_CACHE="+cache, "KUBECACHEDIR="+t.TempDir())
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	out, err := cmd.CombinedOutput()
	if t.Logf("%s", out); err != nil {
		t.Log(m.Try(nil, "kubectl", "--", "describe", "pods,pvc,hpa").Output())
		t.Log(m.Try(nil, "kubectl", "--", "logs", "--selector", "app", "--prefix", "--tail=20").Output())
		t.Fatal(err)
	}

	sections := strings.Split(string(out), marker)[1:]
	h.Equal(t, "the sections that ran", len(sections), len(shows))
	for _, section := range sections {
		heading, rest, _ := strings.Cut(section, "\n")
		parts, known := shows[heading]
		h.Equal(t, "the test knows the section "+heading, known, true)
		for _, part := range parts {
			var found bool
			if _, rest, found = strings.Cut(rest, part); !found {
				t.Errorf("%q does not go on to print %s", heading, part)
				break
			}
		}
	}
}
