package build

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"coven/shared/payload"
)

// tinyRecipe has the program "fixed" as a binary, and "edited", whose main has
// the given body, as an image.
func tinyRecipe(body string) recipe {
	own := ownModule("go1.24.0")
	prog := func(name, body string) *program {
		text := []byte("package main\n\nfunc main() { " + body + " }\n")
		return &program{Name: name, Module: own, Package: "./" + name, Sources: []source{{name + "/main.go", text}}}
	}
	return recipe{
		goVersion: "go1.24.0",
		manifest:  payload.Manifest{APIVersion: payload.APIVersion, Arch: arch},
		outputs: []output{
			binary(payload.UseNode, "bin", prog("fixed", `print("hello")`)),
			archive(payload.UseNode, prog("edited", body), image{Name: payload.ImageName("edited", "v1")}),
		},
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("the error is %v, want one with %q", err, part)
		}
	}
}

// mustBuild also returns how many programs the build linked.
func mustBuild(t *testing.T, r recipe, cache string) (p *payload.Payload, links int) {
	t.Helper()
	before := partTimes(t, cache)
	p, err := r.build(t.Context(), Options{Cache: cache})
	must(t, err)
	for name, modified := range partTimes(t, cache) {
		if before[name] != modified && !strings.Contains(name, "-image-") {
			links++
		}
	}
	for _, f := range p.Files {
		must(t, p.Verify(f))
	}
	return p, links
}

func partTimes(t *testing.T, cache string) map[string]int64 {
	t.Helper()
	records, err := filepath.Glob(filepath.Join(cache, "payloads", "parts", "*.json"))
	must(t, err)
	times := make(map[string]int64)
	for _, record := range records {
		info, err := os.Stat(record)
		must(t, err)
		times[filepath.Base(record)] = info.ModTime().UnixNano()
	}
	return times
}

func TestBuildRedoesOnlyWhatChanged(t *testing.T) {
	cache, r := t.TempDir(), tinyRecipe("")
	if _, ok := r.cached(t.Context(), cache); ok {
		t.Fatal("an empty cache has a payload")
	}
	first, links := mustBuild(t, r, cache)
	if links != 2 {
		t.Errorf("the first build links %d programs", links)
	}
	if out, err := exec.Command(first.Path("bin/fixed")).CombinedOutput(); string(out) != "hello" {
		t.Errorf("the program prints %q, %v", out, err)
	}
	if p, ok := r.cached(t.Context(), cache); !ok || p.ID != first.ID {
		t.Error("the built payload is not cached")
	}
	if _, links := mustBuild(t, r, cache); links != 0 {
		t.Errorf("a repeated build links %d programs", links)
	}
	edited := tinyRecipe("print(1)")
	if _, ok := edited.cached(t.Context(), cache); ok {
		t.Error("the old payload stands in for an edited one")
	}
	if p, links := mustBuild(t, edited, cache); links != 1 || p.ID == first.ID {
		t.Errorf("after an edit, %d programs are linked and the ID is %s", links, p.ID)
	}
	if _, ok := r.cached(t.Context(), cache); !ok {
		t.Error("the old payload, which a model may use, is gone")
	}
}

func TestBuildMendsDamage(t *testing.T) {
	cache, r := t.TempDir(), tinyRecipe("")
	p, _ := mustBuild(t, r, cache)
	for name, damage := range map[string]func() error{
		"a missing image":     func() error { return os.Remove(p.Path("images/edited.tar")) },
		"a truncated program": func() error { return os.Truncate(p.Path("bin/fixed"), 10) },
		"a lost mode":         func() error { return os.Chmod(p.Path("bin/fixed"), 0o644) },
		"a cut manifest":      func() error { return os.Truncate(p.Path(payload.ManifestName), 10) },
		"changed bytes": func() error {
			return os.WriteFile(p.Path("images/edited.tar"), make([]byte, p.Files[1].Size), 0o644)
		},
	} {
		must(t, damage())
		// A coarse clock can give the damage the manifest's own time.
		if _, ok := r.cached(t.Context(), cache); ok && name != "changed bytes" {
			t.Errorf("a payload with %s counts as cached", name)
		}
		if mended, _ := mustBuild(t, r, cache); mended.ID != p.ID {
			t.Errorf("after %s the payload has another ID", name)
		}
	}
}

func TestWrittenFileIsNotCached(t *testing.T) {
	cache, r := t.TempDir(), tinyRecipe("")
	p, _ := mustBuild(t, r, cache)
	must(t, os.Chtimes(p.Path(payload.ManifestName), epoch, epoch))
	if _, ok := r.cached(t.Context(), cache); ok {
		t.Error("files newer than their manifest count as cached")
	}
	mustBuild(t, r, cache)
	if _, ok := r.cached(t.Context(), cache); !ok {
		t.Error("verified files do not count as cached")
	}
}

func TestFailedBuildLeavesNoPayload(t *testing.T) {
	cache, r := t.TempDir(), tinyRecipe("nonsense()")
	_, err := r.build(t.Context(), Options{Cache: cache})
	wantError(t, err, "cannot compile", "undefined: nonsense")
	if _, ok := r.cached(t.Context(), cache); ok {
		t.Error("a failed build is cached")
	}
}

func TestInterruptedBuildResumes(t *testing.T) {
	cache, r := t.TempDir(), tinyRecipe("")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := r.build(ctx, Options{Cache: cache, Progress: func(Progress) { cancel() }}); !errors.Is(err, context.Canceled) {
		t.Fatalf("the error is %v", err)
	}
	if _, ok := r.cached(t.Context(), cache); ok {
		t.Error("an interrupted build is cached")
	}
	mustBuild(t, r, cache)
}

func TestConcurrentBuildsBuildOnce(t *testing.T) {
	cache, r := t.TempDir(), tinyRecipe("")
	var group sync.WaitGroup
	steps := make([][]string, 2)
	for i := range steps {
		group.Go(func() {
			if _, err := r.build(t.Context(), Options{Cache: cache, Progress: func(p Progress) { steps[i] = append(steps[i], p.Step) }}); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if slices.Contains(steps[0], StepAssembling) == slices.Contains(steps[1], StepAssembling) {
		t.Errorf("exactly one build must assemble, but the steps are %q", steps)
	}
}

func TestBuildIgnoresTheUsersBuildSettings(t *testing.T) {
	r := tinyRecipe("")
	plain, _ := mustBuild(t, r, t.TempDir())
	for name, value := range map[string]string{
		"GOFLAGS": "-race -mod=vendor", "GOOS": "windows", "GOARCH": "386", "GOAMD64": "v3",
		"GOWORK": "/absent/go.work", "GOEXPERIMENT": "nonsense", "CGO_ENABLED": "1", "GO111MODULE": "off",
	} {
		t.Setenv(name, value)
	}
	if p, _ := mustBuild(t, r, t.TempDir()); p.ID != plain.ID {
		t.Error("the user's settings change the payload")
	}
}

func TestBuiltPayloadNeedsNoTools(t *testing.T) {
	cache, r := t.TempDir(), tinyRecipe("")
	built, _ := mustBuild(t, r, cache)
	t.Setenv("PATH", t.TempDir())
	if p, ok := r.cached(t.Context(), cache); !ok || p.ID != built.ID {
		t.Error("without go the payload is not cached")
	}
	mustBuild(t, r, cache)

	r.outputs[0].Program.Module.Cgo = true
	_, err := r.build(t.Context(), Options{Cache: cache})
	wantError(t, err, "install Go 1.24.0", "apt-get install gcc pkg-config libc6-dev libseccomp-dev")
}

func TestDefaultCache(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", "/xdg")
	for value, want := range map[string]string{"": "/xdg/coven", "/own": "/own"} {
		t.Setenv("COVEN_CACHE", value)
		if got, err := DefaultCache(); got != want {
			t.Errorf("with COVEN_CACHE=%q it is %q, %v", value, got, err)
		}
	}
}
