//go:build cluster

package builds

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"coven/shared/host"
	"coven/shared/payload"
	"coven/shared/payload/build"
	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

func sh(t *testing.T, dir, script string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

// builder builds in a cache that has the pinned parts, and ends with the test.
func builder(t *testing.T) (cache string, run func(flags ...string) *payload.Payload) {
	shared, err := build.DefaultCache()
	h.Must(t, err)
	cache, err = os.MkdirTemp(shared, "test-")
	h.Must(t, err)
	t.Cleanup(func() { h.Must(t, os.RemoveAll(cache)) })
	sh(t, cache, "mkdir payloads; cp -al ../payloads/parts payloads/")
	return cache, func(flags ...string) *payload.Payload {
		t.Helper()
		var progress strings.Builder
		cmd := exec.CommandContext(t.Context(), filepath.Join(h.Top, "bin", "coven"), append([]string{"payload", "build"}, flags...)...)
		cmd.Env, cmd.Stderr = append(os.Environ(), "COVEN_CACHE="+cache), &progress
		began := time.Now()
		dir, err := cmd.Output()
		if err != nil {
			t.Fatalf("%q: %v\n%s", flags, err, progress.String())
		}
		t.Logf("payload build %s took %.0f s", flags[0], time.Since(began).Seconds())
		p, err := payload.Open(strings.TrimSpace(string(dir)))
		h.Must(t, err)
		return p
	}
}

// program takes one out of the pinned payload.
func program(t *testing.T, name string) []byte {
	if _, plain := h.Payload.File("bin/" + name); plain {
		return host.Content(h.Payload.Path("bin/" + name))
	}
	image, err := tarball.ImageFromPath(h.Payload.Path("images/"+name+".tar"), nil)
	h.Must(t, err)
	root := mutate.Extract(image)
	defer root.Close()
	for entries := tar.NewReader(root); ; {
		header, err := entries.Next()
		h.Must(t, err)
		if header.Name == "usr/local/bin/"+name {
			data, err := io.ReadAll(entries)
			h.Must(t, err)
			return data
		}
	}
}

// publish serves the pinned programs as Kubernetes does a release's.
func publish(t *testing.T) (mirror, programs string) {
	site := t.TempDir()
	programs = filepath.Join(site, h.Payload.Kubernetes, "bin", "linux", runtime.GOARCH)
	for _, name := range []string{"kubeadm", "kubelet", "kubectl", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"} {
		data, path := program(t, name), filepath.Join(programs, name)
		h.Must(t, errors.Join(host.File{Path: path, Data: data, Mode: 0o755}.Write(), host.Public(path+".sha256", []byte(host.Digest(data))).Write()))
	}
	server := httptest.NewServer(http.FileServer(http.Dir(site)))
	t.Cleanup(server.Close)
	return server.URL, programs
}

// copyTree copies Kubernetes' module. That lacks the staging folder and the vendor
// folder of a checkout, so the copy gets its libraries from the pins.
func copyTree(t *testing.T) string {
	tree := t.TempDir()
	sh(t, tree, `cp -r "$(go env GOMODCACHE)/k8s.io/kubernetes@$1/." .; chmod -R u+w .; rm -r go.work go.work.sum vendor
		cp "$2.mod" go.mod; cp "$2.sum" go.sum; go mod edit -module k8s.io/kubernetes -droprequire k8s.io/kubernetes
		git init -q; git -c user.name=test -c user.email=test@example.invalid commit -q --allow-empty -m start; git tag "$1"`,
		h.Payload.Kubernetes, filepath.Join(h.Top, "shared/payload/build/pins/upstream"))
	return tree
}

func TestAPatchedTreeRollsOntoARelease(t *testing.T) {
	cache, build := builder(t)
	mirror, programs := publish(t)
	release := build("--release", h.Payload.Kubernetes, "--mirror", mirror)
	h.Equal(t, "the payload of the same programs in a folder", build("--binaries", programs).ID, release.ID)

	tree := copyTree(t)
	words := "Started kubelet"
	patch := func(with string) *payload.Payload {
		sh(t, tree, `grep -q "$1" "$3"; sed -i "s/$1/$2/" "$3"`, words, with, "cmd/kubelet/app/server.go")
		words = with
		return build("--source", tree)
	}
	first, second := patch("Started the first patch"), patch("Started the second patch")
	var changed []string
	for i, f := range second.Files {
		if f != first.Files[i] {
			changed = append(changed, f.Path)
		}
	}
	h.Equal(t, "what one line changed", fmt.Sprint(changed), "[bin/kubelet]")

	// A job's Build step gives the tester the tree's own suite.
	sh(t, t.TempDir(), `COVEN_CACHE="$1" "$2" --build --repo-root "$3" --run-id job --artifacts artifacts --rundir runs
		test "$(runs/job/e2e.test --version)" = "$4"; runs/job/ginkgo version`, cache, filepath.Join(h.Top, "bin", "kubetest2-coven"), tree, h.Payload.Kubernetes)

	m := h.Deploy(t, h.Bundle("single"), "--payload", release.Dir)
	said := func() string {
		return m.Sh(t, "master/0", `journalctl -o cat _PID="$(systemctl show --value -p MainPID kubelet)" | grep -o '"Started [a-z ]*"' | grep -E 'kubelet|patch'`)
	}
	h.Equal(t, "the kubelet's words", said(), `"Started kubelet"`)
	m.Run(t, "upgrade", "--payload", first.Dir)
	h.Equal(t, "the kubelet's words", said(), `"Started the first patch"`)
	h.Eventually(t, func() error {
		images := m.Kubectl(t, "get", "pods", "-n", "kube-system", "-o", "jsonpath={.items[*].spec.containers[*].image}")
		return h.Has(images, first.Image("kube-apiserver"), first.Image("kube-scheduler"), first.Image("kube-proxy"))
	})

	containers := m.Containers(t, "master/0")
	m.Run(t, "upgrade", "--payload", second.Dir)
	h.Equal(t, "the kubelet's words", said(), `"Started the second patch"`)
	h.Equal(t, "the containers", m.Containers(t, "master/0"), containers)
	m.Run(t, "run", "e2e/0", "test")
}
