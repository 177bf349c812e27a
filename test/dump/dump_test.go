//go:build cluster

package dump

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"coven/shared/payload"
	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

const (
	master, worker = "master/0", "worker/0"

	registryPassword = "registry-horse-staple"
	proxyPassword    = "proxy-lantern-moss"
	fileToken        = "file-otter-violin"
	mountedSecret    = "mounted-walnut-comet"
	podVariable      = "variable-heron-anvil"
)

// Nothing is pulled, so nothing calls the registry or the proxy.
const bundle = `
applications:
  master:
    charm: coven-master
    num_units: 1
    options:
      custom_registries: '[{url: "https://127.0.0.1:5000", username: puller, password: ` + registryPassword + `}]'
      https_proxy: http://gate:` + proxyPassword + `@127.0.0.1:3128
      extra-files: 'tokens.csv: ` + fileToken + `,bob,1002'
      api-extra-args: token-auth-file=/etc/kubernetes/extra/tokens.csv
  worker: {charm: coven-worker, num_units: 1}
relations:
  - ["master:kube-control", "worker:kube-control"]
`

// The first container prints its Secret, and the second crashes.
const workload = `
{apiVersion: v1, kind: Secret, metadata: {name: shop}, stringData: {word: ` + mountedSecret + `}}
---
{apiVersion: v1, kind: Pod, metadata: {name: shop}, spec: {nodeName: worker-0, volumes: [{name: s, secret: {secretName: shop}}],
  initContainers: [{name: tell, image: "` + payload.ToolboxImage + `", command: [/toolbox, cat, /s/word], volumeMounts: [{name: s, mountPath: /s}]}],
  containers: [{name: crash, image: "` + payload.ToolboxImage + `", command: [/toolbox, cat, /absent],
    env: [{name: PLAIN, value: ` + podVariable + `}, {name: WORD, valueFrom: {secretKeyRef: {name: shop, key: word}}}]}]}}
`

func TestADumpTellsWhatIsWrongAndHoldsNoSecret(t *testing.T) {
	// The pause below would evict metrics-server, and a dump cannot know a Secret that has left the machine.
	m := h.Deploy(t, h.File(t, "bundle.yaml", bundle), h.OnlyAddons(t))
	h.Eventually(t, func() error { return m.Try(strings.NewReader(workload), "kubectl", "--", "apply", "-f", "-").Err() })
	h.Eventually(t, func() error {
		return h.Has(m.Kubectl(t, "get", "pod", "shop", "-o", "jsonpath={..lastState}"), "exitCode")
	})
	m.Kube(t)
	m.Sh(t, worker, "systemd-run --unit=doomed false; echo 'cloud-init has finished' >/var/log/cloud-init-output.log")
	all := leak(t, m)

	t.Run("FromAWorkingCluster", func(t *testing.T) { dumpsAll(t, m, all) })
	t.Run("WithWorkloadLogs", func(t *testing.T) {
		got, _ := take(t, m, all, "--workload-logs")
		h.Contains(t, got.matching("units/worker-0/pods/default_shop_*/tell/0.log"), "[redacted]")
		h.Contains(t, got.matching("units/worker-0/pods/default_shop_*/crash/*.log"), "/absent")
	})
	t.Run("ByTheAction", func(t *testing.T) { archives(t, m, all) })
	t.Run("BesideAnotherAction", func(t *testing.T) { passesAnAction(t, m, all) })
	t.Run("WithTheAPIAndAnAgentDown", func(t *testing.T) { dumpsAWreck(t, m, all) })
	t.Run("WithAMachineDown", func(t *testing.T) {
		m.Run(t, "machine", "stop", worker)
		got, _ := take(t, m, all)
		h.Contains(t, got["summary.txt"], "worker/0: out of reach", "master/0 is lost", "worker/0 is lost")
		h.Contains(t, got["timeline.txt"], "master/0 kubelet: ")
	})
}

// leak gathers all secrets, and has each machine write those it holds to a journal that a dump takes.
func leak(t *testing.T, m *h.Model) secrets {
	all := gather(t, readFolder(t, m.Dir()))
	h.Contains(t, all.kinds(), "operatorSeed", "gossipKey", "private key")
	all.add("pod's variable", podVariable)
	for unit, kinds := range map[string][]string{
		master: {"modelSeed", "encryptionKey", "extra file"},
		worker: {"Kubernetes Secret", "service account's token"},
	} {
		own := gatherFrom(t, m, unit)
		own.add("registry", registryPassword)
		own.add("registry", "puller:"+registryPassword)
		own.add("proxy", proxyPassword)
		if unit == master {
			own.add("extra file", fileToken)
		}
		h.Contains(t, own.kinds(), append(kinds, "gossipKey", "unit's seed", "vault", "private key in base64")...)
		maps.Copy(all, own)

		planted := own.printable()
		var text strings.Builder
		for secret := range planted {
			fmt.Fprintf(&text, "leaked <%s>\n", secret)
		}
		service := "coven-" + path.Dir(unit) + "-leak"
		script := "cat >/run/leak; systemd-run --wait --unit=" + service + " sh -c 'cat /run/leak; sleep 1'; journalctl --sync"
		h.Must(t, m.Try(strings.NewReader(text.String()), h.Exec(unit, "sh", "-ec", script)...).Err())
		journal := files{"journal": m.Sh(t, unit, "journalctl --all --output=cat --unit="+service)}
		h.Equal(t, "secrets that the search finds in the journal of "+unit, len(planted.in(journal)), len(planted))
		t.Logf("%s has logged %d secrets", unit, len(planted))
	}
	t.Logf("searching for %d secrets: %s", len(all), all.kinds())
	return all
}

func wantNone(t *testing.T, all secrets, in files) {
	t.Helper()
	for secret, where := range all.in(in) {
		t.Errorf("%s: %.60q", where, secret)
	}
}

// take makes a dump, and checks what holds for every one.
func take(t *testing.T, m *h.Model, all secrets, flags ...string) (files, string) {
	t.Helper()
	dir, began := filepath.Join(t.TempDir(), "a dump"), time.Now()
	r := m.Try(nil, append([]string{"dump", "-o", dir}, flags...)...)
	h.Must(t, r.Err())
	took, got := time.Since(began), readFolder(t, dir)
	t.Logf("%d files in %.1f s\n%s", len(got), took.Seconds(), r.Output())
	info, err := os.Stat(dir)
	h.Must(t, err)
	h.Equal(t, "the folder's mode", info.Mode().Perm(), 0o700)
	h.Contains(t, got["summary.txt"], "What is wrong:")
	h.Contains(t, r.Stdout, got["summary.txt"])
	wantNone(t, all, got)
	wantNone(t, all, files{"the command's output": r.Output()})
	var last time.Time
	for line := range strings.Lines(got["timeline.txt"]) {
		stamp, _, _ := strings.Cut(line, " ")
		at, err := time.Parse(time.RFC3339Nano, stamp)
		if err != nil || at.Before(last) {
			t.Fatalf("the timeline is out of order at %q: %v", line, err)
		}
		last = at
	}
	return got, dir
}

func (f files) matching(pattern string) (text string) {
	for name, content := range f {
		if ok, _ := path.Match(pattern, name); ok {
			text += content
		}
	}
	return text
}

func (f files) want(t *testing.T, parts map[string]string) {
	t.Helper()
	for pattern, part := range parts {
		if text := f.matching(pattern); !strings.Contains(text, part) {
			t.Errorf("no %q in %s: %.300q", part, pattern, text)
		}
	}
}

// machineParts are there whatever is down.
var machineParts = map[string]string{
	"spec.json":                               "token-auth-file",
	"relations.json":                          "pod-subnet",
	"units/worker-0/ledger.json":              "master/0",
	"units/master-0/journal/coven.log":        "leaked <[redacted]",
	"units/worker-0/journal/coven.log":        "leaked <[redacted]",
	"units/worker-0/journal/system.log":       "doomed.service",
	"units/worker-0/network/addresses.txt":    "coven-vxlan",
	"units/worker-0/network/routes.txt":       "10.1.",
	"units/worker-0/network/neighbours.txt":   "lladdr",
	"units/worker-0/network/nftables.txt":     "table ip kube-proxy",
	"units/master-0/network/sockets.txt":      "127.0.0.1:6444",
	"units/master-0/pods/*/etcd/*.log":        "raft",
	"units/worker-0/pods/*/kube-proxy/*.log":  "nftables",
	"units/worker-0/files/var/log/cloud-*":    "cloud-init has finished",
	"units/worker-0/files/etc/containerd/*":   "runc",
	"units/worker-0/files/etc/kubernetes/*":   "[redacted]",
	"units/worker-0/files/var/lib/kubelet/*":  "KubeletConfiguration",
	"units/master-0/files/etc/*/manifests/*":  "kube-scheduler",
	"units/master-0/system/kubernetes-files*": "options/encryption.json",
}

func dumpsAll(t *testing.T, m *h.Model, all secrets) {
	got, dir := take(t, m, all)
	got.want(t, machineParts)
	got.want(t, map[string]string{"cluster/nodes.txt": "worker-0 kubelet=v1.", "cluster/pods.txt": "default/shop", "cluster/events.txt": "Pod default/shop"})
	h.Contains(t, got["summary.txt"], "worker/0: systemd unit doomed.service has failed", "pod default/shop on worker-0 is crash-looping")
	if regexp.MustCompile(`Not collected|is lost`).MatchString(got["summary.txt"]) {
		t.Error("the summary tells of a gap")
	}
	for _, source := range []string{"master/0 coven-master: ", "master/0 status: ", "worker/0 status: ", "worker/0 kubelet: ", "worker/0 containerd: ", "event: Normal Started Pod default/shop"} {
		got.want(t, map[string]string{"timeline.txt": "Z " + source})
	}
	h.Equal(t, "the workload's logs", got.matching("units/*/pods/default_*/*/*"), "")

	h.Contains(t, m.Fail(t, 1, "dump", "-o", dir), "it is not empty")
	h.Equal(t, "the refused folder is as it was", maps.Equal(readFolder(t, dir), got), true)

	everything := strings.Join(slices.Collect(maps.Keys(all)), " ")
	h.Must(t, os.WriteFile(filepath.Join(dir, "units/worker-0/journal/planted"), []byte(everything), 0o600))
	h.Equal(t, "planted secrets that the search finds", len(all.in(readFolder(t, dir))), len(all))
}

func archives(t *testing.T, m *h.Model, all secrets) {
	for unit, parts := range map[string]map[string]string{
		master: {"*/summary.txt": "crash-looping", "*/cluster/events.txt": "default/shop", "*/timeline.txt": "master/0 kubelet: "},
		worker: {"*/summary.txt": "doomed.service", "*/units/worker-0/journal/coven.log": "leaked <[redacted]"},
	} {
		out := m.Run(t, "run", unit, "dump", "workload-logs=true", "--format", "json")
		var tasks map[string]struct{ Results struct{ Path string } }
		h.Must(t, json.Unmarshal([]byte(out), &tasks))
		archive := tasks[unit].Results.Path
		h.Equal(t, "the archive's owner and mode", m.Run(t, h.Exec(unit, "stat", "-c", "%U %a", archive)...), "root 600")
		h.Equal(t, "the files beside it", m.Run(t, h.Exec(unit, "ls", "-A", path.Dir(archive))...), path.Base(archive))
		r := m.Try(nil, h.Exec(unit, "gzip", "-dc", archive)...)
		h.Must(t, r.Err())
		got, first := readArchive(t, r.Stdout)
		h.Equal(t, "the first file", path.Base(first), "summary.txt")
		got.want(t, parts)
		got["the action's results"] = out
		wantNone(t, all, got)
	}
	m.Run(t, "run", worker, "dump")
	m.Sh(t, worker, "cd /var/lib/coven/worker/dumps; touch coven-dump-a.tar.gz coven-dump-b.tar.gz coven-dump-c.tar.gz")
	m.Run(t, "run", worker, "dump")
	h.Equal(t, "the archives that are kept", m.Sh(t, worker, "ls /var/lib/coven/worker/dumps | wc -l"), "3")
}

func passesAnAction(t *testing.T, m *h.Model, all secrets) {
	// The budget holds the drain for as long as the test needs.
	m.Apply(t, `{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: held}, spec: {minAvailable: 5, selector: {}}}`)
	pause := m.Command(t.Context(), "run", worker, "pause", "force=true", "timeout=60")
	h.Must(t, pause.Start())
	ended := make(chan error, 1)
	go func() { ended <- pause.Wait() }()
	h.Eventually(t, func() error { return h.Has(m.Kubectl(t, "get", "nodes"), "SchedulingDisabled") })
	m.Run(t, "run", worker, "dump")
	got, _ := take(t, m, all)
	h.Contains(t, got["cluster/nodes.txt"], "cordoned=true")
	h.Equal(t, "pauses that ended before the dumps", len(ended), 0)
	h.Must(t, pause.Process.Signal(os.Interrupt))
	<-ended
}

func dumpsAWreck(t *testing.T, m *h.Model, all secrets) {
	m.Sh(t, master, `systemctl stop coven-master kubelet
		for name in etcd kube-apiserver; do
			id=$(ctr -n k8s.io containers list -q "labels.\"io.kubernetes.container.name\"==$name" | grep -Fx "$(ctr -n k8s.io tasks list -q)")
			ctr -n k8s.io tasks kill --signal SIGKILL $id
		done`)
	h.Eventually(t, func() error { return h.Is("listeners", m.Sh(t, master, "ss -Hltn 'sport = 2379 or sport = 6443'"), "") })
	got, _ := take(t, m, all)
	got.want(t, machineParts)
	h.Contains(t, got["summary.txt"], "master/0 is lost", "master/0: the Kubernetes API does not list nodes", "Events, nodes and pods: ", "doomed.service has failed")
	if strings.Contains(got["summary.txt"], "out of reach") {
		t.Error("the master's machine was not entered")
	}
	for _, line := range []string{"master/0 systemd: Stopped coven-master.service", "worker/0 status: ", "worker/0 kubelet: "} {
		got.want(t, map[string]string{"timeline.txt": line})
	}
}
