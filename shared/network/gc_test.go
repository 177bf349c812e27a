package network

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"coven/shared/catalog"
)

func tempPaths(t *testing.T, bin string) paths {
	dir := t.TempDir()
	return paths{conf: filepath.Join(dir, "net.conflist"), bin: bin, state: filepath.Join(dir, "state")}
}

func running(ids ...string) func(context.Context) ([]string, error) {
	return func(context.Context) ([]string, error) { return ids, nil }
}

func TestLeaked(t *testing.T) {
	for _, test := range []struct {
		name string
		evidence
		want bool
	}{
		{"being set up", evidence{age: time.Minute, uptime: time.Hour}, false},
		{"clock a little behind", evidence{age: -time.Second, uptime: time.Hour}, false},
		{"namespace gone", evidence{age: time.Second, uptime: time.Hour, namespaceGone: true}, true},
		{"from before the reboot", evidence{age: time.Minute, uptime: time.Second}, true},
		{"never started", evidence{age: setupTime + time.Second, uptime: time.Hour}, true},
		{"clock far behind", evidence{age: -time.Hour, uptime: time.Hour}, true},
	} {
		if got := test.leaked(); got != test.want {
			t.Errorf("%s: leaked is %t", test.name, got)
		}
	}
}

func TestPlanGC(t *testing.T) {
	p := tempPaths(t, "")
	conflist, err := p.conflist(testConfig(catalog.VXLAN))
	must(t, err)
	down := func(context.Context) ([]string, error) { return nil, errors.New("the runtime is down") }
	if changes, err := p.planGC(t.Context(), conflist, down); changes != nil || err != nil {
		t.Fatalf("with no reservations got %q, %v", whats(changes), err)
	}

	old := time.Now().Add(-time.Hour)
	for name, content := range map[string]string{"10.1.1.2": "live\r\neth0", "10.1.1.3": "dead\r\neth0", "10.1.1.4": "\x00\x00", "lock": ""} {
		writeFile(t, filepath.Join(p.reservationDir(), name), content)
		must(t, os.Chtimes(filepath.Join(p.reservationDir(), name), old, old))
	}
	writeFile(t, filepath.Join(p.reservationDir(), "10.1.1.5"), "starting\r\neth0")
	if changes, err := p.planGC(t.Context(), conflist, down); changes != nil || err == nil {
		t.Fatalf("with no list of sandboxes got %q, %v", whats(changes), err)
	}
	changes, err := p.planGC(t.Context(), conflist, running("live"))
	must(t, err)
	want := []string{"free pod address 10.1.1.3 of the lost sandbox dead", "free pod address 10.1.1.4, which has no owner"}
	if diff := cmp.Diff(want, whats(changes)); diff != "" {
		t.Fatal(diff)
	}

	reused := filepath.Join(p.reservationDir(), "10.1.1.4")
	writeFile(t, reused, "new\r\neth0")
	must(t, changes[1].Do(t.Context()))
	if _, err := os.Stat(reused); err != nil {
		t.Errorf("an address that was given out after the plan was freed: %v", err)
	}
}

func TestValidateNamesMissingPlugins(t *testing.T) {
	p := tempPaths(t, t.TempDir())
	conflist, err := p.conflist(testConfig(catalog.VXLAN))
	must(t, err)
	err = p.validate(t.Context(), conflist)
	for _, name := range []string{"bridge", "host-local", "portmap", "bandwidth"} {
		if err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("got %v, want it to name %s", err, name)
		}
	}
	if p.validate(t.Context(), []byte("{")) == nil {
		t.Error("a torn conflist is valid")
	}
}
