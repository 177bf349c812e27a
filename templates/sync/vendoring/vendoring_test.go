package vendoring

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"coven/shared/payload"
	"coven/templates"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// withTemplate returns a payload that has one template.
func withTemplate(t *testing.T, version, name, text string) *payload.Payload {
	t.Helper()
	p := &payload.Payload{Dir: t.TempDir(), Manifest: payload.Manifest{Kubernetes: version}}
	rel := "templates/" + name
	must(t, os.Mkdir(p.Path("templates"), 0o755))
	must(t, os.WriteFile(p.Path(rel), []byte(text), 0o644))
	sum, size, err := payload.Checksum(p.Path(rel))
	must(t, err)
	p.Files = []payload.File{{Path: "bin/kubelet"}, {Path: rel, SHA256: sum, Size: size}}
	return p
}

func TestSyncReplacesOldTemplates(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "upstream")
	must(t, Sync(withTemplate(t, "v1", "old.yaml", "old"), dir))
	must(t, Sync(withTemplate(t, "v2", "new.yaml", "new"), dir))
	entries, err := os.ReadDir(dir)
	must(t, err)
	if text, err := os.ReadFile(filepath.Join(dir, "new.yaml")); string(text) != "new" || len(entries) != 1 {
		t.Errorf("the folder holds %v, with %q, %v", entries, text, err)
	}
}

func TestLock(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	one, two := withTemplate(t, "v1", "a.yaml", "one"), withTemplate(t, "v2", "a.yaml", "two")
	must(t, UpdateLock(withTemplate(t, "v1", "a.yaml", "superseded"), path))
	must(t, UpdateLock(two, path))
	must(t, UpdateLock(one, path))
	lock, err := os.ReadFile(path)
	must(t, err)
	must(t, check(one, string(lock)))
	must(t, check(two, string(lock)))
	for want, p := range map[string]*payload.Payload{
		"a.yaml differs":         withTemplate(t, "v1", "a.yaml", "edited"),
		"a.yaml is not in":       withTemplate(t, "v3", "a.yaml", "one"),
		"but not in the payload": withTemplate(t, "v1", "b.yaml", "one"),
	} {
		if err := check(p, string(lock)); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "-update-lock") {
			t.Errorf("the error is %v, want %q and the fix", err, want)
		}
	}
	if err := check(one, "<<<<<<< HEAD\n"); err == nil || !strings.Contains(err.Error(), "line 1") {
		t.Errorf("a broken lock gives %v", err)
	}
}

func TestCommittedLockParses(t *testing.T) {
	if entries, err := parseLock(templates.Lock); len(entries) == 0 {
		t.Errorf("the lock has no entries: %v", err)
	}
}
