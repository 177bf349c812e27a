//go:build cluster

package cluster

import (
	"strings"
	"testing"
	"time"

	"coven/templates/localpath"
	h "coven/test/harness"
)

// outageLimit is the longest that the loss of one master may stop writes.
const outageLimit = 15 * time.Second

// TestThreeMasters runs its agents under the race detector, since elections, joins
// and removals give them the most to do at once.
func TestThreeMasters(t *testing.T) {
	m := h.NewWithRaceDetector(t)
	// With the race detector, all the default add-ons would overload two cores.
	m.Deploy(t, h.Bundle("ha"), h.OnlyAddons(t, localpath.Addon.Name))
	h.Equal(t, "members", m.Etcd(t, "master/0").Names(), "master-0 master-1 master-2")
	h.Step(t, "WritesOutliveEveryAgent", m, outlivesAgents)
	h.Step(t, "WritesOutliveAnyOneMaster", m, outlivesMasters)
	h.Step(t, "ALeaderThatHearsNoGossipGivesWay", m, deafLeaderGivesWay)
	h.Step(t, "ReplacesALiveAndADeadMaster", m, replacesMasters)
}

func outlivesAgents(t *testing.T, m *h.Model) {
	w := m.StartWriter(t, 100*time.Millisecond)
	nodes := []string{"master/0", "master/1", "master/2", "worker/0", "worker/1"}
	m.Kubectl(t, "-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout=2m")
	m.Kubectl(t, "-n", "kube-system", "rollout", "status", "daemonset/kube-proxy", "--timeout=2m")
	processes := func() (all string) {
		for _, unit := range nodes {
			all += m.Containers(t, unit) + m.Sh(t, unit, "systemctl show -p MainPID kubelet containerd coven-api-proxy")
		}
		return all
	}
	before := processes()
	w.Lap(t)
	each := func(script string) {
		for _, unit := range append(nodes, "e2e/0") {
			app, _, _ := strings.Cut(unit, "/")
			m.Sh(t, unit, "s=coven-"+app+"; "+script)
		}
	}
	each("systemctl kill -s KILL $s; systemctl stop $s")
	h.Equal(t, "the model, with no agent", m.Status(t).Model.Status.Current, "unavailable")
	// This outlasts the leader's lease, and the time that gossip takes to miss a unit.
	h.Throughout(t, 12*time.Second, func() error { return h.Is("nodes", m.Nodes(t), "master-0 master-1 master-2 worker-0 worker-1") })
	each("systemctl start $s")
	m.Settle(t)
	period := w.Lap(t)
	t.Log(period)
	h.Equal(t, "failed writes", period.Failed, 0)
	h.Equal(t, "processes", processes(), before)
}

func outlivesMasters(t *testing.T, m *h.Model) {
	w := m.StartWriter(t, 100*time.Millisecond)
	w.Lap(t)
	for _, unit := range m.Units(t, "master") {
		m.Run(t, "machine", "kill", unit)
		outage := w.Lap(t)
		h.Equal(t, "its agent", m.Unit(t, unit).Agent.Current, "lost")
		m.Run(t, "machine", "start", unit)
		m.Settle(t)
		recovery := w.Lap(t)
		t.Logf("killed %s: %s; until it was back: %s", unit, outage, recovery)
		if max(outage.Gap, recovery.Gap) > outageLimit {
			t.Errorf("writes stopped for over %s", outageLimit)
		}
	}
}

func deafLeaderGivesWay(t *testing.T, m *h.Model) {
	leader := m.Leader(t)
	m.Sh(t, leader, `nft 'table inet deaf {
		chain in { type filter hook input priority 0; meta l4proto { tcp, udp } th dport 7710 drop; }
		chain out { type filter hook output priority 0; meta l4proto { tcp, udp } th dport { 7710, 7720, 7730 } drop; }
	}'`)
	m.Run(t, "config", "worker", "kubelet-extra-config={maxPods: 99}", "--no-wait")
	for _, unit := range m.Units(t, "worker") {
		h.Eventually(t, func() error { return m.TrySh(unit, "grep 'maxPods: 99' /var/lib/kubelet/config.yaml").Err() })
	}
	if m.Leader(t) == leader {
		t.Errorf("%s still leads", leader)
	}
	h.Contains(t, m.Status(t).Applications["master"].Status.Message, "1 of 3 units lost: "+leader, "the next loss of a master")
	m.Sh(t, leader, "nft delete table inet deaf")
	m.Settle(t)
}

func replacesMasters(t *testing.T, m *h.Model) {
	w := m.StartWriter(t, 100*time.Millisecond)
	m.Run(t, "machine", "kill", "master/1")
	h.Contains(t, m.Fail(t, 1, "remove-unit", "master/2", "--no-prompt"), "would lose its quorum", "master/1")
	m.Run(t, "remove-unit", "master/1", "--force", "--no-prompt")
	h.Equal(t, "members", m.Etcd(t, "master/0").Names(), "master-0 master-2")
	h.Equal(t, "nodes", m.Nodes(t), "master-0 master-2 worker-0 worker-1")
	h.Contains(t, m.Run(t, "status"), "two masters tolerate no failure")

	m.Run(t, "add-unit", "master")
	h.Equal(t, "members", m.Etcd(t, "master/3").Names(), "master-0 master-2 master-3")
	h.Equal(t, "secrets", m.Secrets(t, "master/3"), m.Secrets(t, "master/0"))

	m.Run(t, "remove-unit", "master/0", "--no-prompt")
	h.Equal(t, "members", m.Etcd(t, "master/3").Names(), "master-2 master-3")
	h.Equal(t, "nodes", m.Nodes(t), "master-2 master-3 worker-0 worker-1")
	m.Settle(t)
	t.Log(w.Lap(t))
	passE2E(t, m)
}
