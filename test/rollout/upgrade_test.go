//go:build cluster

package rollout

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"coven/shared/payload/build"
	h "coven/test/harness"
)

// started lists when a program started on each unit, by the one kernel that they share.
func started(t *testing.T, m *h.Model, program string, units []string) (ticks []int) {
	t.Helper()
	for _, unit := range units {
		n, err := strconv.Atoi(m.Sh(t, unit, "cut -d' ' -f22 /proc/$(pidof -s "+program+")/stat"))
		h.Must(t, err)
		ticks = append(ticks, n)
	}
	return ticks
}

func TestUpgradeUnderLoad(t *testing.T) {
	old := h.Built(t, build.Variant{Kubernetes: "1.36"})
	m := h.Deploy(t, h.Bundle("ha"), "--payload", old.Dir)
	quiet(t, m)
	m.Apply(t, h.Web)
	m.Kubectl(t, "rollout", "status", "deployment/web", "--timeout=2m")
	explainEndpoints(t, m, "web")
	secrets, certificates := m.Secrets(t, "master/0"), h.ExpiriesOf(t, m, nodes...)
	w, called, watched := m.StartWriter(t, 200*time.Millisecond), m.CallWeb(t, nodes...), watchMasters(t, m)
	w.Lap(t)

	// The command is killed, and so is the agent of a master that is half way.
	began, upgrade := time.Now(), []string{"upgrade", "--payload", h.Payload.Dir}
	command := m.Command(t.Context(), upgrade...)
	h.Must(t, command.Start())
	h.Eventually(t, func() error {
		return m.TrySh("master/0", "grep -q etcd:"+h.Payload.Etcd+" /etc/kubernetes/manifests/etcd.yaml").Err()
	})
	h.Must(t, command.Process.Kill())
	_ = command.Wait()
	m.Sh(t, "master/0", "systemctl kill -s KILL coven-master")
	h.Contains(t, m.Fail(t, 1, "upgrade", "--payload", old.Dir), "downgrade")
	h.Contains(t, m.Run(t, upgrade...), "runs Kubernetes "+strings.TrimPrefix(h.Payload.Kubernetes, "v"))

	writes := w.Lap(t)
	calls, failed := called()
	_, most := watched()
	t.Logf("upgraded in %.0f s: %s; %d calls of the Service, %d failed", time.Since(began).Seconds(), writes, calls, failed)
	h.Equal(t, "masters that were not ready at once", most, 1)
	h.Equal(t, "failed calls of the Service", failed, 0)

	last := 0
	for _, stage := range []struct {
		program string
		units   []string
	}{{"etcd", masters}, {"kube-apiserver", masters}, {"kube-controller-manager", masters}, {"kube-proxy", nodes}, {"kubelet", masters}, {"kubelet", workers}} {
		ticks := started(t, m, stage.program, stage.units)
		if slices.Min(ticks) < last {
			t.Errorf("%s on %v started before the stage before it was done", stage.program, stage.units)
		}
		last = slices.Max(ticks)
	}
	h.Equal(t, "kubelets", m.Kubectl(t, "get", "nodes", "-o", "jsonpath={range .items[*]}{.status.nodeInfo.kubeletVersion}{.spec.unschedulable} {end}"),
		strings.TrimSpace(strings.Repeat(h.Payload.Kubernetes+" ", len(nodes))))
	images := m.Kubectl(t, "get", "pods", "-n", "kube-system", "-o", "jsonpath={.items[*].spec.containers[*].image}")
	h.Equal(t, "an old image runs", strings.Contains(images, old.Kubernetes) || strings.Contains(images, old.Etcd), false)
	for _, unit := range masters {
		h.Contains(t, m.Sh(t, unit, "curl -fsS http://127.0.0.1:2381/metrics | grep ^etcd_cluster_version"), `cluster_version="3.7"} 1`)
		h.Contains(t, m.Sh(t, unit, "find /var/lib/coven/master/snapshots -size +100k"), "before-revision-2")
	}
	for _, unit := range nodes {
		h.Eventually(t, func() error {
			return h.Is("payloads on "+unit, m.Sh(t, unit, "ls /opt/coven/payloads"), h.Payload.ID[:16])
		})
	}
	h.Equal(t, "secrets", m.Secrets(t, "master/0"), secrets)
	h.Equal(t, "certificates", fmt.Sprint(h.ExpiriesOf(t, m, nodes...)), fmt.Sprint(certificates))
	h.Contains(t, m.Fail(t, 1, "upgrade", "--payload", old.Dir), "downgrade")

	m.Run(t, "add-unit", "worker")
	m.Run(t, "run", "e2e/0", "test")
}
