//go:build cluster

package charms

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"coven/shared/payload/build"
	h "coven/test/harness"
	"coven/test/juju"
	"coven/test/sandbox"
)

const patience = 8 * time.Minute

func TestMain(m *testing.M) { h.Main(m) }

// packed is the path of what "make charms" wrote.
func packed(name string) string { return filepath.Join(h.Top, "dist", "charms", name) }

func charmFile(role string) string { return packed("coven-" + role + "_" + runtime.GOARCH + ".charm") }

type model struct{ *juju.Model }

func newModel(t *testing.T, version string, seed uint64) model {
	t.Helper()
	if _, err := os.Stat(charmFile("master")); err != nil {
		t.Fatalf("%v; run \"make charms\"", err)
	}
	cache, err := build.DefaultCache()
	h.Must(t, err)
	image, err := sandbox.MachineImage(cache)
	h.Must(t, err)
	return model{juju.New(t, juju.Config{
		Version: version, Seed: seed, Image: image, Runc: h.Payload.Path("bin/runc"),
		Avoid: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16"), netip.MustParsePrefix("10.152.183.0/24"), netip.MustParsePrefix("10.152.192.0/20")},
	})}
}

// step ends the test when a part fails, since the next would only fail in its wake.
func (m model) step(t *testing.T, name string, f func(*testing.T, model)) {
	t.Helper()
	began := time.Now()
	f(t, m)
	if t.Failed() {
		t.Fatalf("%s failed", name)
	}
	t.Logf("%s: %.0f s", name, time.Since(began).Seconds())
}

func (m model) units(app string) (names []string) {
	for name := range m.Status().Units {
		if strings.HasPrefix(name, app+"/") {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (m model) trySh(unit, script string) (string, error) {
	out, err := m.Exec(m.Status().Units[unit].Machine, "sh", "-ec", "PATH=/opt/coven/bin:$PATH KUBECONFIG=/etc/kubernetes/admin.conf; export KUBECONFIG; "+script)
	return strings.TrimSpace(out), err
}

func (m model) sh(t *testing.T, unit, script string) string {
	t.Helper()
	out, err := m.trySh(unit, script)
	if err != nil {
		t.Fatalf("%s on %s: %v\n%s", script, unit, err, out)
	}
	return out
}

// await waits until a script prints want.
func (m model) await(t *testing.T, unit, script, want string) {
	t.Helper()
	h.Eventually(t, func() error {
		out, err := m.trySh(unit, script)
		if err != nil {
			return err
		}
		return h.Is(script, out, want)
	})
}

// awaitShape waits until Kubernetes and etcd, asked directly, have so many ready nodes and members.
func (m model) awaitShape(t *testing.T, master string, nodes, members int) {
	t.Helper()
	m.await(t, master, `kubectl get nodes --no-headers | awk '{print $2}' | sort | uniq -c | xargs`, fmt.Sprint(nodes, " Ready"))
	m.await(t, master, `cd /etc/kubernetes/pki/etcd; curl -fsS -m 3 --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key \
		-d {} https://127.0.0.1:2379/v3/cluster/member/list | grep -o clientURLs | wc -l`, fmt.Sprint(members))
}

func (m model) wantOneCluster(t *testing.T) {
	t.Helper()
	const script = "cat /etc/kubernetes/pki/ca.crt | sha256sum"
	nodes := append(m.units("master"), m.units("worker")...)
	for _, unit := range nodes {
		h.Equal(t, "the CA of "+unit, m.sh(t, unit, script), m.sh(t, nodes[0], script))
	}
}

// processes names all that runs Kubernetes on a node by process ID, so that any restart shows.
func (m model) processes(t *testing.T, unit string) string {
	t.Helper()
	return m.sh(t, unit, "systemctl show -p MainPID kubelet containerd coven-api-proxy; ctr --namespace k8s.io tasks list | grep RUNNING | sort")
}

func (m model) awaitStatus(unit, state, message string) {
	m.Wait(fmt.Sprintf("%s to be %s with %q", unit, state, message), patience, func(s juju.Status) bool {
		return s.Units[unit].Workload == state && strings.Contains(s.Units[unit].Message, message)
	})
}

func (m model) awaitGone(unit string) {
	m.Wait(unit+" to be gone", patience, func(s juju.Status) bool { _, there := s.Units[unit]; return !there })
}

func (m model) run(t *testing.T, unit, action string, params map[string]string) juju.Task {
	t.Helper()
	task := m.Run(unit, action, params)
	if task.Status != "completed" || task.ReturnCode != 0 {
		t.Fatalf("%s on %s: %+v", action, unit, task)
	}
	return task
}
