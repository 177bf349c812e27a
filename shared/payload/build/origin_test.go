package build

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"coven/shared/payload"
)

var withSuite = Variant{With: []string{payload.Suite}}

func mainOf(name, extra string) source {
	return source{"cmd/" + name + "/main.go", fmt.Appendf(nil, `package main
import ("os"; "k8s.io/component-base/version")
func main() { os.Stdout.WriteString(version.Get()); %s }`, extra)}
}

// tinyTree is laid out as Kubernetes' is: a workspace with a staging module, and a vendor folder.
func tinyTree(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "a tree")
	files := []source{
		{"go.mod", []byte("module k8s.io/kubernetes\ngo 1.24.0\n")},
		{"go.work", []byte("go 1.24.0\nuse (\n.\n./staging\n)\n")},
		{"staging/go.mod", []byte("module k8s.io/component-base\ngo 1.24.0\n")},
		{"staging/version/v.go", []byte("package version\nvar gitVersion = \"v0.0.0-master\"\nfunc Get() string { return gitVersion }\n")},
	}
	for _, p := range kubernetesPrograms(Variant{}) {
		files = append(files, mainOf(p.Name, ""))
	}
	must(t, writeSources(dir, files))
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", `GOWORK= GOFLAGS= go work vendor; git init -q
		for name in tagged later; do git -c user.name=test -c user.email=test@example.invalid commit -q --allow-empty -m $name; done; git tag v1.38.0-alpha.1 HEAD~`)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return dir
}

func supply(t *testing.T, o Origin, v Variant, cache string) (string, error) {
	t.Helper()
	dir, unlock, err := o.programs(t.Context(), Options{Cache: cache, Variant: v, Progress: func(Progress) {}}, "go1.24.0")
	if err == nil {
		unlock()
	}
	return dir, err
}

func TestAnEditOfATreeChangesOnlyItsProgram(t *testing.T) {
	tree, cache := tinyTree(t), t.TempDir()
	plan := func() (recipe, string) {
		dir, err := supply(t, Origin{Source: tree}, Variant{}, cache)
		must(t, err)
		given, err := inspectBuild(t.Context(), dir, kubernetesPrograms(Variant{}))
		must(t, err)
		r, err := recipeWith(Variant{}, given)
		must(t, err)
		return r, dir
	}
	before, _ := plan()
	if v := before.manifest.Kubernetes; !strings.HasPrefix(v, "v1.38.0-alpha.1.1+") {
		t.Errorf("the version is %s", v)
	}
	must(t, writeSources(tree, []source{mainOf("kube-scheduler", `print("edited")`)}))
	after, dir := plan()
	var changed []string
	for i, o := range after.outputs {
		if old := before.outputs[i]; o.key(host{}) != old.key(host{}) {
			changed = append(changed, o.File.Path)
			if o.File.Image == old.File.Image || strings.Contains(o.File.Image, "+") {
				t.Errorf("the image was %s, and is %s", old.File.Image, o.File.Image)
			}
		}
	}
	if !slices.Equal(changed, []string{"images/kube-scheduler.tar"}) {
		t.Errorf("the edit changes %v", changed)
	}

	_, err := inspectBuild(t.Context(), dir, kubernetesPrograms(withSuite))
	wantError(t, err, "lacks e2e.test, ginkgo")
	older, err := supply(t, Origin{Source: tinyTree(t), Version: "1.36.0"}, Variant{}, cache)
	must(t, err)
	must(t, os.Rename(filepath.Join(older, "kubelet"), filepath.Join(dir, "kubelet")))
	_, err = inspectBuild(t.Context(), dir, kubernetesPrograms(Variant{}))
	wantError(t, err, "kubelet is v1.36.0", "one tree")
	must(t, os.WriteFile(filepath.Join(dir, "kubelet"), []byte("#!/bin/sh\n"), 0o755))
	_, err = inspectBuild(t.Context(), dir, kubernetesPrograms(Variant{}))
	wantError(t, err, "no Linux program")

	must(t, writeSources(tree, []source{mainOf("kubelet", "slip")}))
	_, err = supply(t, Origin{Source: tree}, Variant{}, cache)
	wantError(t, err, "cmd/kubelet/main.go", "undefined: slip")
	must(t, os.RemoveAll(filepath.Join(tree, ".git")))
	_, err = supply(t, Origin{Source: tree}, Variant{}, cache)
	wantError(t, err, "--source-version")
	_, err = supply(t, Origin{Source: cache}, Variant{}, cache)
	wantError(t, err, "top of a Kubernetes tree")
}

func TestVersionsOfOtherBuilds(t *testing.T) {
	for described, want := range map[string]string{"v1.37.2": "v1.37.2", "v1.37.2-14-gabc": "v1.37.2+14.abc", "v1.38.0-rc.1": "v1.38.0-rc.1", "v1.38.0-rc.1-2-gabc": "v1.38.0-rc.1.2+abc"} {
		if got := fromDescription(described); got != want || checkVersion(got) != nil {
			t.Errorf("%s gives %s, want %s", described, got, want)
		}
	}
	for _, version := range []string{"v0.0.0-master+$Format:%H$", "v1.32.9", "v1.37", "v1.37.0/../x", ""} {
		wantError(t, checkVersion(version), "Coven needs one like")
	}
	for version, want := range map[string]string{"v1.39.0-alpha.0": "1.37", "v1.37.0-rc.1": "1.37", "v1.36.9": "1.36", "v1.34.0": "1.36"} {
		if got := pinsFor(version); got != want {
			t.Errorf("%s gets the etcd of %s, want %s", version, got, want)
		}
	}
}

func TestAReleaseIsVerifiedAndFetchedOnce(t *testing.T) {
	var packed bytes.Buffer
	stream := gzip.NewWriter(&packed)
	tw := tar.NewWriter(stream)
	must(t, errors.Join(layerFile{path: "/kubernetes/test/bin/ginkgo", mode: 0o644, text: "ginkgo"}.write(tw), layerFile{path: "/kubernetes/test/bin/e2e.test", mode: 0o644, text: "e2e.test"}.write(tw), tw.Close(), stream.Close()))
	var calls atomic.Int32
	var damage atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		name, sum := strings.CutSuffix(r.URL.Path, ".sha256")
		content := []byte(path.Base(name))
		switch {
		case name == "/stable-1.37.txt":
			content = []byte("v1.37.1\n")
		case name == "/v1.37.1/kubernetes-test-linux-"+arch+".tar.gz":
			content = packed.Bytes()
		case path.Dir(name) != "/v1.37.1/bin/linux/"+arch:
			http.NotFound(w, r)
			return
		}
		if sum {
			content = fmt.Appendf(nil, "%x", sha256.Sum256(content))
		} else if damage.Load() && path.Base(name) == "kubelet" {
			content = []byte("another")
		}
		_, _ = w.Write(content)
	}))
	defer server.Close()
	cache := t.TempDir()
	fetch := func(release string) (string, error) {
		return supply(t, Origin{Release: release, Mirror: server.URL}, withSuite, cache)
	}

	damage.Store(true)
	_, err := fetch("v1.37.1")
	wantError(t, err, "kubelet", "published")
	if kept, _ := filepath.Glob(cache + "/payloads/origins/*/*/*kubelet*"); kept != nil {
		t.Errorf("the damaged download left %v", kept)
	}
	damage.Store(false)
	dir, err := fetch("stable-1.37")
	must(t, err)
	for _, p := range kubernetesPrograms(withSuite) {
		if got, err := os.ReadFile(filepath.Join(dir, p.Name)); string(got) != p.Name {
			t.Errorf("%s holds %q: %v", p.Name, got, err)
		}
	}
	must(t, os.WriteFile(filepath.Join(dir, "kubeadm"), nil, 0o755))
	calls.Store(0)
	if _, err = fetch("1.37.1"); err != nil || calls.Load() != 2 {
		t.Errorf("mending one file took %d calls: %v", calls.Load(), err)
	}
	_, err = fetch("v1.37.9")
	wantError(t, err, "404", "is released")
}
