//go:build cluster

package rotation

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/storage"
	h "coven/test/harness"
)

// appender is a pod that appends to a volume of a class, and logs each line that is on the disk.
func appender(name, class string) string {
	return fmt.Sprintf(`
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %[1]s},
 spec: {storageClassName: %[2]q, accessModes: [ReadWriteOnce], resources: {requests: {storage: 320Mi}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: %[1]s}, spec: {terminationGracePeriodSeconds: 2, securityContext: {fsGroup: 2000},
 volumes: [{name: data, persistentVolumeClaim: {claimName: %[1]s}}],
 containers: [{name: main, image: %[3]q, command: [/toolbox, append, -every, 500ms, /data/log], volumeMounts: [{name: data, mountPath: /data}]}]}}`,
		name, class, payload.ToolboxImage)
}

func TestRotateAllUnderLoad(t *testing.T) {
	m := h.Deploy(t, h.Bundle("ha"), "--overlay", h.Bundle("ceph"))
	nodes, volumes := []string{"master/0", "master/1", "master/2", "worker/0", "worker/1"}, []string{"block", "files"}
	address := m.Unit(t, "master/0").Address.As4()
	address[3] = 250
	m.Run(t, "config", "master", "api-vip="+netip.AddrFrom4(address).String())
	m.Apply(t, h.Web)
	m.Apply(t, appender("block", storage.ClassXFS)+"\n---"+appender("files", storage.ClassCephFS))
	m.Kubectl(t, "rollout", "status", "deployment/web", "--timeout=2m")
	m.Kubectl(t, "wait", "--for=condition=Ready", "--timeout=3m", "pod/block", "pod/files")
	at := "master/0"
	old, modelKey := takeKeys(t, m, func() string { return at }), firstModelKey(t, m, at)
	addCephKeys(t, m, old)
	old.work(t)
	pods, handles := workloads(t, m), m.Kubectl(t, "get", "pv", "-o", "jsonpath={.items[*].spec.csi.volumeHandle}")
	w, called := m.StartWriter(t, 200*time.Millisecond), m.CallWeb(t, nodes...)
	w.Lap(t)

	began := time.Now()
	h.Contains(t, m.Run(t, "rotate", "all", "--no-wait"), "ceph-keys", "default/lasting")
	awaitStage(t, m, ledger.Switching)
	// The leader's agent is away for longer than its lease, so another master must go on.
	leader := m.Leader(t)
	m.Sh(t, leader, "systemctl kill -s KILL coven-master; systemctl stop coven-master")
	h.Eventually(t, func() error { return h.Is("another leads", viewLeader(t, m) != leader, true) })
	m.Sh(t, leader, "systemctl start coven-master")
	awaitStage(t, m, ledger.Reissuing)
	w.Use(m.NewKube(t))
	h.Contains(t, rotate(t, m), "The rotation has ended")

	writes := w.Lap(t)
	calls, failed := called()
	t.Logf("rotated in %.0f s: %s; %d calls of the Service, %d failed", time.Since(began).Seconds(), writes, calls, failed)
	h.Equal(t, "failed calls of the Service", failed, 0)
	h.Equal(t, "the pods", workloads(t, m), pods)
	for _, pod := range volumes {
		acknowledged := m.Kubectl(t, "logs", pod)
		if strings.Contains(acknowledged, "ERROR") {
			t.Errorf("%s met an error:\n%s", pod, acknowledged)
		}
		h.Contains(t, m.Kubectl(t, "exec", pod, "--", "/toolbox", "cat", "/data/log"), acknowledged)
		h.Eventually(t, func() error { return h.Is(pod+" writes on", len(m.Kubectl(t, "logs", pod)) > len(acknowledged), true) })
	}
	h.Equal(t, "the volumes", m.Kubectl(t, "get", "pv", "-o", "jsonpath={.items[*].spec.csi.volumeHandle}"), handles)
	secretsAreRewritten(t, m, at)
	for _, at = range nodes[:3] {
		old.areRefused(t)
	}
	modelKeyIsRefused(t, m, modelKey)
	m.Kubectl(t, "top", "nodes")
	m.Run(t, "run", "e2e/0", "test")
	m.Kubectl(t, "delete", "pod,pvc", "block", "files")
	m.Kubectl(t, "wait", "--for=delete", "pv", "--all", "--timeout=2m")
}

func viewLeader(t *testing.T, m *h.Model) string {
	r, _ := viewOf(t, m).Leader()
	return string(r.Unit)
}

// addCephKeys lists the pool with each of Ceph's keys, from Ceph's own machine.
func addCephKeys(t *testing.T, m *h.Model, keys oldKeys) {
	s := viewOf(t, m).Storage
	for _, user := range []string{s.Controller.Name, s.Node.Name, "admin"} {
		m.Sh(t, "ceph/0", fmt.Sprintf("ceph auth get client.%s -o /root/%[1]s.keyring", user))
		keys["Ceph's "+user] = use{refusal: "couldn't connect", try: func() error {
			return m.TrySh("ceph/0", fmt.Sprintf("timeout 30 rados -n client.%s -k /root/%[1]s.keyring -p %s ls", user, s.Pool)).Err()
		}}
	}
}
