//go:build cluster

package recovery

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"coven/shared/payload"
	h "coven/test/harness"
)

const workload = `
apiVersion: v1
kind: Secret
metadata: {name: vault}
stringData: {password: swordfish}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: spells.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: spells, kind: Spell}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 8080}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      nodeSelector: {kubernetes.io/hostname: worker-0}
      containers: [{name: web, image: "` + payload.ToolboxImage + `", imagePullPolicy: Never}]
`

// disaster is a model with its backup, and what was true of it before it was lost.
type disaster struct {
	file, secret    string
	objects         objects
	keys, etcd      string
	containers      string
	resourceVersion string
}

func (d *disaster) restore(flags ...string) []string {
	return append([]string{"restore", d.file, "--passphrase-file", d.secret, "--timeout", "4m"}, flags...)
}

func TestRestoreAfterAllMastersAreLost(t *testing.T) {
	m := h.Deploy(t, bundle(t, 1, 2), h.OnlyAddons(t))
	d := &disaster{file: filepath.Join(t.TempDir(), "the model.backup"), secret: h.File(t, "passphrase", passphrase+"\n")}
	h.Step(t, "back up", m, d.backsUp)
	h.Step(t, "go on, and lose the master", m, d.strikes)
	h.Step(t, "refuse bad input untouched", m, d.refusesBadInput)
	h.Step(t, "restore through two interruptions", m, d.restores)
	h.Step(t, "keep the objects, the pods and the later decisions", m, d.keepsAll)
	h.Step(t, "tell an old watcher", m, d.tellsWatchers)
	h.Step(t, "shut the lost master out", m, d.shutsOut)
	h.Step(t, "make a whole new model", m, d.startsFromNothing)
}

func (d *disaster) backsUp(t *testing.T, m *h.Model) {
	m.Apply(t, workload)
	m.Kubectl(t, "wait", "--for=condition=Established", "crd/spells.example.com")
	m.Apply(t, "{apiVersion: example.com/v1, kind: Spell, metadata: {name: ward}, words: [one, two]}")
	m.Kubectl(t, "rollout", "status", "deployment/web", "--timeout=2m")
	m.Kubectl(t, "rollout", "status", "deployment/coredns", "-n", "kube-system", "--timeout=2m")
	backup := []string{"backup", "-o", d.file, "--passphrase-file", d.secret}
	h.Contains(t, m.Run(t, backup...), "Wrote and verified")
	d.objects, d.keys, d.etcd = listAll(t, m), m.Secrets(t, "master/0"), m.Etcd(t, "master/0").Header.Cluster
	h.Contains(t, m.Fail(t, 1, backup...), "already exists", "--overwrite")
}

func (d *disaster) strikes(t *testing.T, m *h.Model) {
	m.Run(t, "add-unit", "worker")
	m.Run(t, "remove-unit", "worker/1", "--no-prompt")
	m.Run(t, "config", "worker", "labels=tier=later")
	m.Kubectl(t, "create", "configmap", "later")
	d.resourceVersion = m.Kubectl(t, "get", "configmap", "later", "-o", "jsonpath={.metadata.resourceVersion}")
	h.Contains(t, m.Fail(t, 1, d.restore()...), "the old control plane still runs (master/0)")
	elsewhere := h.New(t)
	h.Contains(t, elsewhere.Fail(t, 1, d.restore("--force")...), "the old control plane still answers (master/0)")
	if _, err := os.Stat(elsewhere.Dir()); err == nil {
		t.Error("a refused restore left a model's folder")
	}
	d.containers = survivors(t, m)
	m.Run(t, "machine", "kill", "master/0")
	for _, name := range []string{"model.json", "view.json"} {
		h.Must(t, os.Remove(filepath.Join(m.Dir(), name)))
	}
}

// survivors lists the processes of worker/0's pods that were there at the backup, but for CoreDNS, which moves.
func survivors(t *testing.T, m *h.Model) string {
	t.Helper()
	list := m.Sh(t, "worker/0", `ctr -n k8s.io tasks list | grep RUNNING | sort | while read id pid _; do
		echo $pid $(ctr -n k8s.io containers info $id | grep '"io.kubernetes.pod.name"'); done | grep -v coredns`)
	h.Equal(t, "sandboxes and containers of kube-proxy and two web pods", strings.Count(list, "\n")+1, 6)
	return list + m.Sh(t, "worker/0", "systemctl show -p MainPID kubelet containerd coven-api-proxy")
}

func (d *disaster) refusesBadInput(t *testing.T, m *h.Model) {
	folder := func() string {
		out, err := exec.CommandContext(t.Context(), "find", m.Dir(), "-name", "disks", "-prune", "-o", "-type", "f", "-printf", "%p %T@\n").Output()
		h.Must(t, err)
		return string(out)
	}
	before := folder()
	data, err := os.ReadFile(d.file)
	h.Must(t, err)
	altered := slices.Clone(data)
	altered[len(data)/2] ^= 1
	for _, content := range [][]byte{data[:len(data)-1], altered} {
		bad := disaster{file: h.File(t, "bad", string(content)), secret: d.secret}
		h.Contains(t, m.Fail(t, 1, bad.restore()...), "damaged or cut short")
	}
	guess := disaster{file: d.file, secret: h.File(t, "guess", "incorrect")}
	h.Contains(t, m.Fail(t, 1, guess.restore()...), "the passphrase is wrong")
	manifest, err := os.ReadFile(h.Payload.Path(payload.ManifestName))
	h.Must(t, err)
	other := filepath.Dir(h.File(t, payload.ManifestName, string(manifest)+"\n"))
	h.Contains(t, m.Fail(t, 1, d.restore("--payload", other)...), "is not the cluster's", h.Payload.ID[:12])
	h.Equal(t, "the model's folder", folder(), before)
}

// interrupt kills a restore when it prints the words.
func (d *disaster) interrupt(t *testing.T, m *h.Model, words string) {
	t.Helper()
	cmd := m.Command(t.Context(), d.restore()...)
	stderr, err := cmd.StderrPipe()
	h.Must(t, err)
	h.Must(t, cmd.Start())
	var said string
	for lines := bufio.NewScanner(stderr); !strings.Contains(said, words) && lines.Scan(); {
		said += lines.Text() + "\n"
	}
	_, _ = cmd.Process.Kill(), cmd.Wait()
	h.Contains(t, said, words)
}

func (d *disaster) restores(t *testing.T, m *h.Model) {
	d.interrupt(t, m, "enrolling machine")
	began := time.Now()
	d.interrupt(t, m, "agent installed")
	r := m.Try(nil, d.restore()...)
	h.Must(t, r.Err())
	h.Contains(t, r.Output(), "Going on with the restore", "Model default is restored")
	t.Logf("restored in %.0f s\n%s", time.Since(began).Seconds(), r.Output())
}

func (d *disaster) keepsAll(t *testing.T, m *h.Model) {
	awaitNodes(t, m, "master-1 worker-0 worker-2")
	h.Equal(t, "units", fmt.Sprint(m.Units(t, "master"), m.Units(t, "worker")), "[master/1] [worker/0 worker/2]")
	h.Equal(t, "keys", m.Secrets(t, "master/1"), d.keys)
	if m.Etcd(t, "master/1").Header.Cluster == d.etcd {
		t.Error("etcd has the lost cluster's ID")
	}
	h.Equal(t, "the later label", m.Kubectl(t, "get", "nodes", "-l", "tier=later", "-o", "name"), "node/worker-0\nnode/worker-2")
	subnets := strings.Fields(m.Kubectl(t, "get", "nodes", "-o", "jsonpath={.items[*].spec.podCIDR}"))
	h.Equal(t, "subnets", fmt.Sprint(subnets), "[10.1.4.0/24 10.1.1.0/24 10.1.3.0/24]")
	readers := m.Kubectl(t, "get", "clusterrolebinding", "coven:network-policy", "-o", "jsonpath={.subjects[*].name}")
	h.Equal(t, "who may read the NetworkPolicies", readers, "coven:unit:master/1 coven:unit:worker/0 coven:unit:worker/2")
	// A new pod on the later worker shows that the controllers, the network and DNS work.
	m.Kubectl(t, "rollout", "status", "deployment/coredns", "-n", "kube-system", "--timeout=2m")
	wantSame(t, d.objects, listAll(t, m))
	m.Pod(t, "client", "worker-2")
	h.Eventually(t, func() error {
		return m.Try(nil, "kubectl", "--", "exec", "client", "--", "/toolbox", "get", "http://web:8080/").Err()
	})
	h.Equal(t, "the processes on worker/0", survivors(t, m), d.containers)
}

func (d *disaster) tellsWatchers(t *testing.T, m *h.Model) {
	configMaps := m.Kube(t).CoreV1().ConfigMaps("default")
	list, err := configMaps.List(t.Context(), metav1.ListOptions{})
	h.Must(t, err)
	now, nowErr := strconv.ParseUint(list.ResourceVersion, 10, 64)
	then, thenErr := strconv.ParseUint(d.resourceVersion, 10, 64)
	if nowErr != nil || thenErr != nil || now < then+1e9 {
		t.Errorf("the resource version went from %s to %s", d.resourceVersion, list.ResourceVersion)
	}
	w, err := configMaps.Watch(t.Context(), metav1.ListOptions{ResourceVersion: d.resourceVersion, TimeoutSeconds: new(int64(10))})
	if err == nil {
		defer w.Stop()
		if event := <-w.ResultChan(); event.Type == watch.Error {
			err = apierrors.FromObject(event.Object)
		}
	}
	if !apierrors.IsResourceExpired(err) {
		t.Errorf("a watch from before the restore got %v; want it to be told that its version has expired", err)
	}
}

func (d *disaster) shutsOut(t *testing.T, m *h.Model) {
	m.Run(t, "machine", "start", "0")
	h.Eventually(t, func() error {
		return m.TrySh("0", "test ! -e /var/lib/coven/master; test ! -e /etc/kubernetes; test ! -e /var/lib/etcd").Err()
	})
	h.Equal(t, "nodes", m.Nodes(t), "master-1 worker-0 worker-2")
	h.Equal(t, "the processes on worker/0", survivors(t, m), d.containers)
	for _, unit := range []string{"master/1", "worker/0"} {
		if strings.Contains(m.Sh(t, unit, "journalctl --no-pager"), passphrase) {
			t.Errorf("the journal of %s holds the passphrase", unit)
		}
	}
}

func (d *disaster) startsFromNothing(t *testing.T, old *h.Model) {
	old.Destroy(t)
	m := h.New(t)
	t.Setenv("COVEN_PASSPHRASE", passphrase)
	m.Run(t, "restore", d.file, "--timeout", "4m")
	awaitNodes(t, m, "master-1 worker-2 worker-3")
	h.Equal(t, "keys", m.Secrets(t, "master/1"), d.keys)
	h.Equal(t, "the secret", m.Kubectl(t, "get", "secret", "vault", "-o", "go-template={{.data.password | base64decode}}"), "swordfish")
}
