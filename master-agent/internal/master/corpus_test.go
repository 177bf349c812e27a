//go:build cluster

package master

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/mod/semver"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/payload"
	"coven/shared/payload/build"
	"coven/test/corpus"
	h "coven/test/harness"
)

var freeze = flag.Bool("freeze", false, "store the digests of corpus entries that have none")

// Each unit of an entry is rendered by its real phases, in a process whose root
// is an empty folder. So neither they nor kubeadm see anything of this host.
const (
	renderer    = "/renderer"
	realKubeadm = "/real/bin/kubeadm"
)

func TestMain(m *testing.M) {
	var err error
	switch {
	case os.Args[0] == renderer:
		err = renderUnit()
	case strings.HasPrefix(os.Args[0], host.PayloadsDir):
		err = watchKubeadm()
	default:
		m.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// order is what the renderer is to do.
type order struct {
	corpus.Entry
	App string
	// Manifest is that of the real payload.
	Manifest payload.Manifest
	// Defaults replace those of the catalog.
	Defaults map[string]string
}

func place(t *testing.T, from, to string) {
	t.Helper()
	h.Must(t, os.MkdirAll(filepath.Dir(to), 0o755))
	if os.Link(from, to) != nil {
		h.Must(t, os.WriteFile(to, host.Content(from), 0o755))
	}
}

func renderEntry(t *testing.T, e corpus.Entry, defaults map[string]string) corpus.Digests {
	t.Helper()
	pl := h.Built(t, build.Variant{Kubernetes: semver.MajorMinor(e.Versions.Kubernetes)})
	self, err := os.Executable()
	h.Must(t, err)
	all := corpus.Digests{}
	for _, app := range slices.Sorted(maps.Keys(e.Spec.Applications)) {
		if !e.Spec.Applications[app].Role.IsNode() {
			continue
		}
		root := t.TempDir()
		place(t, self, root+renderer)
		for _, name := range []string{"bin/kubeadm", payload.CoreDNSTemplate, payload.KubeProxyTemplate} {
			place(t, pl.Path(name), filepath.Join(root, "real", name))
		}
		in, err := json.Marshal(order{e, app, pl.Manifest, defaults})
		h.Must(t, err)
		var stderr bytes.Buffer
		cmd := &exec.Cmd{Path: renderer, Dir: "/", Env: []string{}, Stdin: bytes.NewReader(in), Stderr: &stderr}
		cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root, Cloneflags: syscall.CLONE_NEWNET}
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("cannot render %s: %v\n%s", app, err, &stderr)
		}
		h.Must(t, json.Unmarshal(out, &all))
	}
	return all
}

func TestCorpusRendersAsItDid(t *testing.T) {
	for _, name := range corpus.Names() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e, frozen, err := corpus.Read(name)
			h.Must(t, err)
			now := renderEntry(t, e, nil)
			switch {
			case frozen == nil && *freeze:
				h.Must(t, corpus.Freeze(name, now))
			case frozen == nil:
				t.Error("the entry has no digests; run the test with -freeze")
			default:
				if changes := corpus.Changes(frozen, now); changes != nil {
					t.Errorf("a refresh would change clusters that run this spec; see docs/formats.md\n%s", strings.Join(changes, "\n"))
				}
			}
		})
	}
}

func TestCorpusNamesWhatANewDefaultChanges(t *testing.T) {
	defaults := map[string]string{
		catalog.OptKubeletConfig: "{maxPods: 200}", catalog.OptKubeletArgs: "v=2", catalog.OptSchedulerArgs: "profiling=false",
		catalog.OptProxyConfig: "{conntrack: {tcpEstablishedTimeout: 2h}}", catalog.OptExtraSANs: "api.example.com",
	}
	changes := func(name string) string {
		e, frozen, err := corpus.Read(name)
		h.Must(t, err)
		return strings.Join(corpus.Changes(frozen, renderEntry(t, e, defaults)), "\n")
	}
	h.Contains(t, changes("minimal"),
		"worker/0 /var/lib/kubelet/config.yaml: maxPods is new",
		"worker/0 /etc/systemd/system/kubelet.service: ExecStart[--v] is new",
		"master/0 /etc/kubernetes/manifests/kube-scheduler.yaml: spec.containers[kube-scheduler].command[--profiling] is new",
		"master/0 add-on ConfigMap kube-proxy: data.config.conf.conntrack.tcpEstablishedTimeout has changed",
		"master/0 new keys: serving.json has changed",
	)
	// A spec that holds the options does not depend on their defaults.
	h.Equal(t, "changes in a complete spec", changes("defaults"), "")
}
