// Package master is the master's role: its phases, the calls it answers, and
// the duties of the one master that leads.
package master

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"coven/master-agent/internal/controlplane"
	"coven/master-agent/internal/membership"
	"coven/master-agent/internal/secrets"
	"coven/master-agent/internal/upkeep"
	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/node"
	"coven/shared/node/serving"
	"coven/shared/relation"
	"coven/shared/storage"
)

type master struct {
	*node.Node

	secrets *secrets.Holder
	// term is not zero while this master leads.
	term       atomic.Int64
	departures atomic.Pointer[[]relation.Progress]
	// duties wakes the leader's work.
	duties chan struct{}
	// access is held from applying a ledger's access rules to committing that
	// ledger, so that older rules never land on newer.
	access sync.Mutex
	// applying is held while the add-ons are rendered or applied, so that older ones never land on newer.
	applying sync.Mutex
	addons   []rendered
	// rolling is what the leader's rollout waits for.
	rolling atomic.Pointer[relation.Waits]
	hearing hearing
	// draining holds the units that have a pause under way here.
	draining sync.Map

	// These are used under the unit's lock.
	pods        *controlplane.Pods
	health      *controlplane.Health
	joiner      *membership.Joiner
	preparation agent.Chore[storage.Prepared]
	cephHealth  agent.Chore[storage.Probe]
	idlePolicy  agent.Chore[string]
	extras      agent.Chore[bool]
}

// Role describes the master to the agent.
func Role(u *agent.Unit) agent.Role { return newMaster(u).role() }

func newMaster(u *agent.Unit) *master {
	m := &master{
		Node: node.New(u), duties: make(chan struct{}, 1),
	}
	m.secrets = &secrets.Holder{Unit: u, CertsJob: controlplane.AuthoritiesJob}
	m.pods = controlplane.NewPods(u, m.Node, m.secrets)
	m.health = &controlplane.Health{Pods: m.pods}
	m.joiner = m.newJoiner()
	m.health.CheckEtcd = m.joiner.Join
	m.Sign, m.hearing.unit = m.secrets.SignOwn, u
	m.extras.Retry, m.extras.Timeout = extrasRetry, extrasTimeout
	return m
}

// groundwork is the phases that come before etcd.
func (m *master) groundwork() []phase.Phase {
	return []phase.Phase{
		{Name: "follow-restore", Summary: "After a restore: stop the control plane that it replaced", Run: m.joiner.DropOutdated, Aside: true, Early: true},
		m.Preflight(),
		m.InstallPayload(),
		m.Runtime(),
		m.NextPayload(),
		m.Network(),
		{Name: "control-plane-prepare", Summary: "Prepare the machine to serve the control plane", Phases: []phase.Phase{
			{Name: "secrets", Summary: "Make the cluster's authorities, or fetch them from another master", Run: m.secrets.Obtain},
			{Name: "certs", Summary: "Generate the control plane's certificates", Run: m.pods.Certs.Install, Renders: true},
			{Name: "kubeconfig", Summary: "Generate the control plane's kubeconfigs", Run: m.pods.Certs.InstallKubeconfigs, Renders: true},
			{Name: "manifests", Summary: "Generate the static pods", Run: m.pods.Install, Renders: true},
		}},
	}
}

func (m *master) role() agent.Role {
	recovery := m.recovery()
	actions := m.actions()
	maps.Copy(actions, recovery.Actions)
	maps.Copy(actions, m.changeActions())
	dns := &addonCheck{picks: func(name string) bool { return name == dnsAddon }, applied: m.appliedAddons}
	otherAddons := &addonCheck{picks: func(name string) bool { return name != dnsAddon }, applied: m.appliedAddons}
	repair := m.etcdRepair()
	return m.Paced(agent.Role{
		Phases: slices.Concat(m.groundwork(), []phase.Phase{
			{Name: "check-etcd", Summary: "Found the cluster if this unit is to, or check that etcd can be joined", Run: m.checkEtcd},
			m.Proxy(),
			m.KubeletStart(),
			{Name: "control-plane-join", Summary: "Join the control plane", Phases: []phase.Phase{
				repair.CrashPhase(),
				{Name: "etcd", Summary: "Join etcd as a learner, catch up, and be promoted", Run: m.joiner.Join},
				repair.ComparePhase(),
				m.etcdMember().SpacePhase(),
				{Name: "health", Summary: "Wait for the API server, the controller manager and the scheduler", Run: m.health.Check},
				m.apiWritePhase(),
				{Name: "upload-config", Summary: "On the leader: store kubeadm's configuration and who has access", Run: m.uploadConfig, Aside: true},
				upkeep.NeedsWrites(phase.Phase{Name: "mark-control-plane", Summary: "Label and taint the node", Run: m.markControlPlane}),
			}},
			{Name: "addons", Summary: "On the leader: apply kube-proxy and CoreDNS from the templates", Run: m.applyAddons, Aside: true},
			{Name: extrasPhase, Summary: "On the leader: apply the extra manifests, and delete what left them", Run: m.applyExtras, Aside: true},
			m.LoadImages(),
			{Name: "vault", Summary: "Copy the secret options and Ceph's keys from another master", Run: m.secrets.CopyVault, Aside: true},
			{Name: node.StoragePhase, Summary: "With Ceph: run the volume driver; on the leader, connect and offer the StorageClasses", Run: m.storage, Aside: true},
			{Name: "network-policies", Summary: "On the leader: warn of NetworkPolicies that nothing enforces", Run: m.warnOfPolicies, Aside: true},
			{Name: "unserved", Summary: "On the leader: warn of claims and LoadBalancer Services that nothing provides for", Run: (&unservedCheck{unit: m.Unit, leads: m.leads, keys: m.secrets.Require}).run, Aside: true},
			upkeep.NeedsWrites(m.Ready()),
			m.ServiceRules(),
			m.Initialized(),
			{Name: addonHealthPhase, Summary: "On the leader: check kube-proxy and the optional add-ons", Run: otherAddons.run, Aside: true},
			{Name: dnsPhase, Summary: "On the leader: check CoreDNS", Run: dns.run, Aside: true},
			new(serving.Checker).Phase(),
			{Name: "gossip", Summary: "Warn if this master's gossip is cut off", Run: m.hearing.report, Aside: true, Always: true},
		}, recovery.Phases),
		Leave:           m.Leave(),
		Actions:         actions,
		Routes:          slices.Concat(m.routes(), m.Routes(), recovery.Routes, []agent.Route{m.hearing.route()}),
		Dump:            m.dumpCluster,
		Background:      m.background,
		CommittedLedger: m.ledgerInEtcd,
		Checks:          m.Checks,
		Commands:        append(m.Commands(), recovery.Commands...),
	}, m)
}

// leads reports whether the pass does the leader's part. An operator may have
// any master do it.
func (m *master) leads(p *phase.Pass) bool { return p.ByHand || m.term.Load() > 0 }
