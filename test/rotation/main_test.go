//go:build cluster

package rotation

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"coven/cli/model"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

// small is a bundle of one master and some workers.
func small(t *testing.T, workers int, options string) string {
	t.Helper()
	return h.File(t, "bundle.yaml", fmt.Sprintf(`
applications:
  master: {charm: coven-master, num_units: 1, options: {%s}}
  worker: {charm: coven-worker, num_units: %d}
relations: [["master:kube-control", "worker:kube-control"]]`, options, workers))
}

func stateOf(t *testing.T, m *h.Model) model.State {
	t.Helper()
	s, err := host.Load[model.State](filepath.Join(m.Dir(), model.StateFile))
	h.Must(t, err)
	return s
}

// viewOf returns the newest ledger and records.
func viewOf(t *testing.T, m *h.Model) relation.View {
	t.Helper()
	m.Status(t)
	batch, err := host.Load[relation.Batch](filepath.Join(m.Dir(), model.ViewFile))
	h.Must(t, err)
	store, err := relation.NewStore(stateOf(t, m).ModelKey, batch.Ledger)
	h.Must(t, err)
	h.Must(t, store.Merge(batch))
	return store.View()
}

// awaitStage returns once the rotation is at a stage. The empty stage is its end.
func awaitStage(t *testing.T, m *h.Model, want ledger.Stage) {
	t.Helper()
	for began := time.Now(); ; time.Sleep(time.Second) {
		v := viewOf(t, m)
		r := v.Keys.Rotation
		if r == nil && want == "" || r != nil && r.Stage == want {
			t.Logf("stage %q after %.0f s", want, time.Since(began).Seconds())
			return
		}
		if _, halted := v.Halted(); r == nil || halted || time.Since(began) > 3*h.Patience {
			t.Fatalf("want stage %q, and the rotation is %v: %+v", want, r, v.Waits())
		}
	}
}

// workloads lists every container but the control plane's, with its restarts.
func workloads(t *testing.T, m *h.Model) string {
	t.Helper()
	return m.Kubectl(t, "get", "pods", "-A", "-l", "tier!=control-plane", "-o",
		`jsonpath={range .items[*]}{.metadata.name} {.status.containerStatuses[*].containerID} {.status.containerStatuses[*].restartCount}{"\n"}{end}`)
}

// rotate runs the command to its end.
func rotate(t *testing.T, m *h.Model, args ...string) string {
	t.Helper()
	began := time.Now()
	out, err := m.Command(t.Context(), append([]string{"rotate", "--timeout", "20m"}, args...)...).CombinedOutput()
	t.Logf("coven rotate %s took %.0f s:\n%s", strings.Join(args, " "), time.Since(began).Seconds(), out)
	h.Must(t, err)
	return string(out)
}

// resolvesANewService shows that DNS and kube-proxy still follow the API, which a name that they have cached would not.
func resolvesANewService(t *testing.T, m *h.Model, pod string) {
	t.Helper()
	name := fmt.Sprint("new-", time.Now().Unix())
	m.Kubectl(t, "expose", "pod", pod, "--name", name, "--port=80", "--target-port=8080")
	h.Eventually(t, func() error {
		return m.Try(nil, "kubectl", "--", "exec", pod, "--", "/toolbox", "get", "http://"+name+"/").Err()
	})
}
