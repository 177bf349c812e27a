//go:build cluster

package rollout

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"coven/shared/payload"
	h "coven/test/harness"
)

func lifetime(t *testing.T, life string) string {
	return h.File(t, "life.yaml", "applications:\n  master:\n    options: {certificate-lifetime: "+life+"}\n")
}

// TestOneMasterAndAWorkerRenew checks the cluster once its first certificates have expired,
// when only renewed ones can make it work.
func TestOneMasterAndAWorkerRenew(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", `
applications:
  master: {charm: coven-master, num_units: 1, options: {certificate-lifetime: 4m}}
  worker: {charm: coven-worker, num_units: 1}
relations: [[master, worker]]`))
	units := []string{"master/0", "worker/0"}
	first, secrets := h.ExpiriesOf(t, m, units...), m.Secrets(t, "master/0")
	pod := m.Pod(t, "steady", "worker-0")
	before := m.Snapshot(t, "worker/0")

	first.SleepPast()
	m.Settle(t)
	h.AllRenewed(t, first, h.ExpiriesOf(t, m, units...))
	h.Equal(t, "secrets", m.Secrets(t, "master/0"), secrets)
	_, restarted := before.Again(t, m)["worker/0"].Since(before["worker/0"])
	h.Equal(t, "restarts on the worker", fmt.Sprint(slices.DeleteFunc(restarted, func(name string) bool { return name == "coredns" })), "[kubelet]")
	// The API server and the kubelet each check the other's certificate for this.
	m.Kubectl(t, "logs", pod.Name)
	// A new pod needs the client certificates of the controller manager, the scheduler and the kubelet.
	m.Kubectl(t, "create", "deployment", "late", "--image", payload.ToolboxImage)
	m.Kubectl(t, "rollout", "status", "deployment/late", "--timeout", h.Patience.String())
}

func TestCertificatesRenewThemselves(t *testing.T) {
	const life = 8 * time.Minute
	m := h.Deploy(t, h.Bundle("ha"), "--overlay", lifetime(t, life.String()))
	quiet(t, m)
	first, up := h.ExpiriesOf(t, m, nodes...), slices.Concat(masters, workers[:1])
	earliest, latest := first["master/0:6443"], first["worker/1:10250"]
	for _, expiry := range first {
		if expiry.After(latest) {
			latest = expiry
		}
	}
	m.Run(t, "machine", "stop", "worker/1")
	pod := m.Pod(t, "steady", "worker-0")
	before := m.Snapshot(t, up...)

	time.Sleep(time.Until(earliest.Add(-life/3 - 30*time.Second)))
	w, watched := m.StartWriter(t, 200*time.Millisecond), watchMasters(t, m)
	before.Untouched(t, m)
	time.Sleep(time.Until(latest.Add(5 * time.Second)))
	period := w.Lap(t)
	t.Log(period)
	_, most := watched()
	h.Equal(t, "masters that were not ready at once", most, 1)
	if period.Gap > 10*time.Second {
		t.Error("writes stopped")
	}
	h.AllRenewed(t, first, h.ExpiriesOf(t, m, up...))
	h.Equal(t, "renewals with no turn", strings.Count(m.Run(t, "debug-log", "-n", "5000", "--include", "master/0", "--include", "master/1", "--include", "master/2"), "with no turn"), 0)
	_, restarted := m.Snapshot(t, "worker/0")["worker/0"].Since(before["worker/0"])
	h.Equal(t, "restarts on the worker", fmt.Sprint(slices.DeleteFunc(restarted, func(name string) bool { return name == "coredns" })), "[kubelet]")
	// The API server and the kubelet each check the other's certificate for this.
	m.Kubectl(t, "logs", pod.Name)

	m.Run(t, "machine", "start", "worker/1")
	m.Settle(t)
	h.AllRenewed(t, first, h.ExpiriesOf(t, m, "worker/1"))
	m.Kubectl(t, "logs", m.Pod(t, "late", "worker-1").Name)
}
