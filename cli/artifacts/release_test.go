package artifacts

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"coven/shared/host"
	"coven/shared/payload"
	"coven/shared/payload/build"
	"coven/shared/version"
)

// release is an unpacked release on a host without Go.
type release struct {
	*testing.T
	Store
	top   string
	notes []string
}

func (*release) Set(string, string) {}
func (*release) Live() bool         { return false }
func (r *release) Note(text string) { r.notes = append(r.notes, text) }

func newRelease(t *testing.T) *release {
	t.Setenv("PATH", t.TempDir())
	top := filepath.Join(t.TempDir(), "coven")
	r := &release{T: t, Store: Store{Cache: t.TempDir(), Programs: filepath.Join(top, "lib", "coven")}, top: top}
	version.Payload = r.pack("ours", filepath.Join(t.TempDir(), "file"))
	t.Cleanup(func() { version.Payload = "" })
	return r
}

func (r *release) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// pack writes a payload whose one file holds text, and returns its ID.
func (r *release) pack(text, path string) string {
	dir := r.TempDir()
	r.must(host.Public(filepath.Join(dir, "part"), []byte(text)).Write())
	sum, size, err := payload.Checksum(filepath.Join(dir, "part"))
	r.must(err)
	manifest, err := json.Marshal(payload.Manifest{
		APIVersion: payload.APIVersion, Arch: runtime.GOARCH, Files: []payload.File{{Path: "part", SHA256: sum, Size: size, Use: payload.UseE2E}},
	})
	r.must(err)
	r.must(host.Public(filepath.Join(dir, payload.ManifestName), manifest).Write())
	p, err := payload.Open(dir)
	r.must(err)
	r.must(p.PackFile(path))
	return p.ID
}

func (r *release) finds(given, text string) *payload.Payload {
	r.Helper()
	p, err := r.PayloadFor(r.Context(), given, build.Variant{}, r)
	r.must(err)
	if got, err := os.ReadFile(p.Path("part")); string(got) != text {
		r.Fatalf("the payload holds %q, want %q: %v", got, text, err)
	}
	return p
}

func (r *release) refuses(v build.Variant, parts ...string) {
	r.Helper()
	_, err := r.PayloadFor(r.Context(), "", v, r)
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			r.Errorf("the error is %v, want one with %q", err, part)
		}
	}
}

func TestReleaseUnpacksItsPayloadOnce(t *testing.T) {
	for _, folder := range []string{"share/coven", ".", ".."} {
		r := newRelease(t)
		file := filepath.Join(r.top, folder, ReleaseFile())
		r.pack("ours", file)
		p := r.finds("", "ours")
		r.finds("", "ours")
		if len(r.notes) != 1 {
			t.Errorf("two uses print %q", r.notes)
		}
		r.must(os.Truncate(p.Path("part"), 1))
		r.finds("", "ours")
		r.must(os.Remove(file))
		r.finds("", "ours")
		if _, found := build.Find(r.Cache, p.ID); !found {
			t.Error("the unpacked payload is not found by its ID")
		}
	}
}

func TestReleaseTakesAnotherPayloadOnlyWhenTold(t *testing.T) {
	r := newRelease(t)
	other := filepath.Join(r.top, "coven-payload-v0-linux-"+runtime.GOARCH+".tar.zst")
	r.pack("theirs", other)
	r.finds(other, "theirs")
	r.refuses(build.Variant{}, "download "+ReleaseFile(), "put it in "+filepath.Join(r.top, "share/coven"))
	r.must(os.Rename(other, filepath.Join(r.top, ReleaseFile())))
	r.refuses(build.Variant{}, "holds payload", "download it again")
}

func TestReleaseSaysHowToGetAnotherKubernetes(t *testing.T) {
	r := newRelease(t)
	r.pack("ours", filepath.Join(r.top, ReleaseFile()))
	r.refuses(build.Variant{Kubernetes: "1.36"}, "coven payload build --kubernetes 1.36 --output FILE", "--payload")
}
