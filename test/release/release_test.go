//go:build cluster

// Package release tries Coven as it reaches its users: as a release, and installed from a clone.
package release

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"coven/shared/payload/build"
	h "coven/test/harness"
	"coven/test/sandbox"
)

func TestMain(m *testing.M) { h.Main(m) }

// shell is a user's folder and environment.
type shell struct {
	dir string
	env []string
}

func (s shell) try(t *testing.T, name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = s.dir, append(os.Environ(), s.env...), time.Second
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

func (s shell) run(t *testing.T, name string, args ...string) string {
	t.Helper()
	began := time.Now()
	out, err := s.try(t, name, args...)
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", name, strings.Join(args, " "), err, out)
	}
	if took := time.Since(began); took > 2*time.Second {
		t.Logf("%s %s took %.0f s", filepath.Base(name), args[0], took.Seconds())
	}
	return out
}

type report struct {
	Version, Commit, Arch, Payload string
	PayloadFile                    string `json:"payload-file"`
}

func (s shell) version(t *testing.T, coven string) (r report) {
	t.Helper()
	h.Must(t, json.Unmarshal([]byte(s.run(t, coven, "version", "--format", "json")), &r))
	return r
}

// pathWithoutGo is a folder of all the host's programs but the compilers.
func pathWithoutGo(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for _, folder := range filepath.SplitList(os.Getenv("PATH")) {
		// PATH may name folders that do not exist.
		entries, _ := os.ReadDir(folder)
		for _, entry := range entries {
			if slices.Contains([]string{"go", "gcc", "cc", "make", "coven"}, entry.Name()) {
				continue
			}
			if err := os.Symlink(filepath.Join(folder, entry.Name()), filepath.Join(dir, entry.Name())); !errors.Is(err, fs.ErrExist) {
				h.Must(t, err)
			}
		}
	}
	return dir
}

// cacheWithoutPayload has only the machine image, which cannot be made with no apt mirror in reach.
func cacheWithoutPayload(t *testing.T) string {
	t.Helper()
	usual, err := build.DefaultCache()
	h.Must(t, err)
	image, err := sandbox.MachineImage(usual)
	h.Must(t, err)
	cache := t.TempDir()
	link := filepath.Join(cache, strings.TrimPrefix(image, usual))
	h.Must(t, os.MkdirAll(filepath.Dir(link), 0o755))
	h.Must(t, os.Symlink(image, link))
	return cache
}

// releasedArchive returns the path of the archive that "make test-more" made.
func releasedArchive(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(h.Top, "dist", "test-release")
	archives, err := filepath.Glob(filepath.Join(dir, "coven-*-linux-"+runtime.GOARCH+".tar.gz"))
	if len(archives) != 1 {
		t.Fatalf("%s has the archives %q (%v); run \"make dist ARCHES=%s RELEASE=%[1]s\"", dir, archives, err, runtime.GOARCH)
	}
	return archives[0]
}

func TestRelease(t *testing.T) {
	archive := releasedArchive(t)
	published := shell{dir: filepath.Dir(archive)}
	sums := published.run(t, "sha256sum", "--check", "--strict", "SHA256SUMS")

	downloads, cache, path := t.TempDir(), cacheWithoutPayload(t), pathWithoutGo(t)
	shell{dir: downloads}.run(t, "tar", "-xf", archive)
	top := filepath.Join(downloads, strings.TrimSuffix(filepath.Base(archive), ".tar.gz"))
	coven := filepath.Join(top, "bin", "coven")
	m := h.New(t)
	user := shell{t.TempDir(), []string{"PATH=" + path, "COVEN_HOME=" + m.Home, "COVEN_CACHE=" + cache}}
	v := user.version(t, coven)
	h.Equal(t, "the archive's name", filepath.Base(top), "coven-"+v.Version+"-linux-"+v.Arch)
	h.Equal(t, "the payload", v.Payload, h.Built(t, build.Variant{With: build.OptionalParts()}).ID)
	h.Contains(t, sums, filepath.Base(archive)+": OK", v.PayloadFile+": OK", filepath.Base(top)+".cdx.json: OK", filepath.Base(top)+".licenses.txt: OK")
	for _, name := range []string{
		"bin/kubetest2-coven", "lib/coven/ceph-agent", "lib/coven/coven-ceph", "share/coven/bundles/core.yaml",
		"share/coven/charms/core.yaml", "share/coven/charms/coven-master_" + v.Arch + ".charm", "share/doc/coven/docs/install.md",
	} {
		_, err := os.Stat(filepath.Join(top, name))
		h.Must(t, err)
	}
	link, err := os.Readlink(filepath.Join(top, "share/coven/charms/payload.tar.zst"))
	h.Must(t, err)
	h.Equal(t, "the payload of Juju's bundles", link, "../"+v.PayloadFile)

	refuses := func(args []string, parts ...string) {
		t.Helper()
		out, err := user.try(t, coven, args...)
		if err == nil {
			t.Fatalf("coven %q succeeds:\n%s", args, out)
		}
		h.Contains(t, out, parts...)
	}
	refuses([]string{"deploy", "single"}, "download "+v.PayloadFile, "put it in "+filepath.Join(top, "share", "coven"))

	file := filepath.Join(published.dir, v.PayloadFile)
	h.Contains(t, user.run(t, coven, "deploy", "ha", "--overlay", "ceph", "--payload", file, "--dry-run"), strings.TrimPrefix(h.Payload.Kubernetes, "v"))
	if _, found := build.Find(cache, v.Payload); found {
		t.Fatal("a dry run unpacks the payload")
	}

	h.Must(t, os.Symlink(file, filepath.Join(downloads, v.PayloadFile)))
	h.Contains(t, user.run(t, coven, "deploy", "single", "--timeout", "5m"), "Unpacking", "Model default is ready.")
	h.Contains(t, user.run(t, coven, "run", "e2e/0", "test"), "metrics: passed", "storage-local: passed")
	h.Contains(t, user.run(t, coven, "upgrade", "--payload", file), strings.TrimPrefix(h.Payload.Kubernetes, "v"))
	h.Contains(t, user.run(t, coven, "run", "e2e/0", "test", "focus=should find a service from listing all namespaces"), `passed: "1"`)
	refuses([]string{"payload", "build", "--kubernetes", "1.36"}, "--kubernetes 1.36 --output FILE")
}

func TestInstallFromAClone(t *testing.T) {
	// The test is root, and the checkout may be another user's.
	settings := h.File(t, "gitconfig", "[safe]\n\tdirectory = *\n")
	clone := shell{t.TempDir(), []string{"GIT_CONFIG_GLOBAL=" + settings}}
	clone.run(t, "git", "clone", "--quiet", "--depth=1", "file://"+h.Top, ".")
	commit := clone.run(t, "git", "rev-parse", "HEAD")
	staged := t.TempDir()
	where := []string{"DESTDIR=" + staged, "PREFIX=/my tools"}
	clone.run(t, "make", append([]string{"install"}, where...)...)
	h.Must(t, os.RemoveAll(filepath.Join(clone.dir, "bin")))

	coven := filepath.Join(t.TempDir(), "coven")
	h.Must(t, os.Symlink(filepath.Join(staged, "my tools", "bin", "coven"), coven))
	m := h.New(t)
	user := shell{t.TempDir(), []string{"COVEN_HOME=" + m.Home}}
	h.Equal(t, "the commit", user.version(t, coven).Commit, commit)
	// TestRelease sees such a cluster through. Here the agents only have to be found, and to start.
	user.run(t, coven, "deploy", "single", "--no-wait")
	h.Equal(t, "the master's agent", user.run(t, coven, "exec", "--unit", "master/0", "--", "pgrep", "--count", "--exact", "--newest", "master-agent"), "1")

	clone.run(t, "make", append([]string{"uninstall"}, where...)...)
	h.Equal(t, "what uninstall leaves", user.run(t, "find", staged, "!", "-type", "d"), "")
}
