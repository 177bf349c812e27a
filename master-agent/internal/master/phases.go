package master

import (
	"context"

	"coven/master-agent/internal/addons"
	"coven/master-agent/internal/advice"
	"coven/master-agent/internal/ceph"
	"coven/master-agent/internal/controlplane"
	"coven/master-agent/internal/ingress"
	"coven/master-agent/internal/localvolumes"
	"coven/master-agent/internal/nodes"
	"coven/master-agent/internal/offsite"
	"coven/master-agent/internal/ranges"
	"coven/master-agent/internal/runtimes"
	"coven/master-agent/internal/upkeep"
	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/node"
	"coven/shared/node/serving"
	"coven/shared/relation"
)

const checkEtcdPhase = "check-etcd"

// phases lists all that a master does in each pass, in order.
func (m *master) phases() []phase.Phase {
	n := m.node
	repair := &upkeep.Repair{
		Member: m.member, StopEtcd: m.pods.KillEtcd, NewestSnapshot: m.snapshots.Newest,
		NewestLog: func() string { return node.NewestLog(controlplane.Etcd) },
		DropData: func(ctx context.Context, p *phase.Pass) error {
			return m.joiner.DropData(ctx, p, "etcd's damaged data")
		},
	}
	storage := &ceph.Connection{Self: &m.unit.Identity, Vault: m.unit.Vault, Jobs: m.unit.Jobs, Log: m.unit.Log, Driver: n.Driver, Secrets: m.secrets, Ledger: m.writer, Leads: m.election.Leads, Observe: m.metrics.ObserveCeph}
	adviser := &advice.Adviser{Jobs: m.unit.Jobs, Secrets: m.secrets, Leads: m.election.Leads}
	balancers := &advice.MetalLB{Jobs: m.unit.Jobs, Secrets: m.secrets, Leads: m.election.Leads}
	addresses := &ranges.Keeper{Jobs: m.unit.Jobs, Secrets: m.secrets, Leads: m.election.Leads}
	localVolumes := &localvolumes.Adviser{Jobs: m.unit.Jobs, Secrets: m.secrets, Leads: m.election.Leads}
	ingresses := &ingress.Keeper{Jobs: m.unit.Jobs, Secrets: m.secrets, Leads: m.election.Leads}
	classes := &runtimes.Keeper{Unit: m.unit, Secrets: m.secrets, Manifests: m.extras.Library, Leads: m.election.Leads}
	backups := &offsite.Reporter{Sender: m.offsite, Jobs: m.unit.Jobs, Leading: m.election.Leading, Lost: m.election.Lost}
	markOwn := func(ctx context.Context, p *phase.Pass) error { return nodes.MarkOwn(ctx, m.secrets, p) }

	return []phase.Phase{
		{Name: "follow-restore", Summary: "After a restore: stop the control plane that it replaced", Run: m.joiner.DropOutdated, NonBlocking: true, BeforeSetup: true},
		n.Preflight.Phase(),
		n.Payloads.Phase(),
		n.Runtime.Phase(),
		n.Images.NextPayload(),
		n.Network.Phase(),
		{Name: "control-plane-prepare", Summary: "Prepare the machine to serve the control plane", Phases: []phase.Phase{
			{Name: "secrets", Summary: "Make the cluster's authorities, or fetch them from another master", Run: m.secrets.Obtain},
			{Name: "certs", Summary: "Generate the control plane's certificates", Run: m.pods.Certs.Install, Renders: true},
			{Name: "kubeconfig", Summary: "Generate the control plane's kubeconfigs", Run: m.pods.Certs.InstallKubeconfigs, Renders: true},
			{Name: "authorization", Summary: "Tell the API server who was removed", Run: m.authorizer.Install},
			{Name: "manifests", Summary: "Generate the static pods", Run: m.pods.Install, Renders: true},
		}},
		{Name: checkEtcdPhase, Summary: "Found the cluster if this unit is to, or check that etcd can be joined", Run: m.checkEtcd},
		n.Proxy.Phase(),
		n.Kubelet.Phase(),
		{Name: "control-plane-join", Summary: "Join the control plane", Phases: []phase.Phase{
			repair.CrashPhase(),
			{Name: "etcd", Summary: "Join etcd as a learner, catch up, and be promoted", Run: m.joiner.Join},
			repair.ComparePhase(),
			m.member.SpacePhase(m.metrics.ObserveEtcd),
			{Name: "health", Summary: "Wait for the API server, the controller manager and the scheduler", Run: m.health.Check},
			upkeep.APIWritePhase(m.secrets),
			{Name: "upload-config", Summary: "On the leader: store kubeadm's configuration and who has access", Run: m.access.Upload, NonBlocking: true},
			upkeep.NeedsWrites(phase.Phase{Name: "mark-control-plane", Summary: "Label and taint the node", Run: markOwn}),
		}},
		m.vip.Phase(),
		n.Policies.Phase(),
		{Name: "service-ranges", Summary: "On the leader: keep a ServiceCIDR for each further Service range", Run: addresses.Apply, NonBlocking: true},
		{Name: "addons", Summary: "On the leader: apply kube-proxy and CoreDNS from the templates", Run: m.addons.Apply, NonBlocking: true},
		{Name: runtimes.Phase, Summary: "On the leader: keep a RuntimeClass for each extra runtime", Run: classes.Apply, NonBlocking: true},
		{Name: catalog.OptExtraManifests, Summary: "On the leader: apply the extra manifests, and delete what left them", Run: m.extras.Apply, NonBlocking: true},
		n.Archives.Phase(),
		{Name: "vault", Summary: "Copy the secret options and Ceph's keys from another master", Run: m.secrets.CopyVault, NonBlocking: true},
		{Name: node.StoragePhase, Summary: "With Ceph: run the volume driver; on the leader, connect and offer the StorageClasses", Run: storage.Run, NonBlocking: true},
		{Name: "network-policies", Summary: "On the leader: warn of NetworkPolicies that the options leave unenforced", Run: adviser.Policies, NonBlocking: true},
		{Name: "unserved", Summary: "On the leader: warn of claims and LoadBalancer Services that nothing provides for", Run: adviser.Unserved, NonBlocking: true},
		{Name: "local-volumes", Summary: "On the leader: warn of claims whose node has left, or that local volumes cannot serve", Run: localVolumes.Warn, NonBlocking: true},
		{Name: "ingress", Summary: "On the leader: publish the addresses of Ingresses and Gateways, or warn that nothing serves them", Run: ingresses.Run, NonBlocking: true},
		{Name: "load-balancer-config", Summary: "On the leader: warn if MetalLB refuses its configuration", Run: balancers.Warn, NonBlocking: true},
		{Name: "free-addresses", Summary: "On the leader: warn before node subnets or Service addresses run out", Run: addresses.Warn, NonBlocking: true},
		upkeep.NeedsWrites(n.Readiness.Phase()),
		n.Network.ServiceRules(),
		n.Policies.Check(),
		node.AwaitCloud(),
		{Name: addons.HealthPhase, Summary: "On the leader: check kube-proxy", Run: m.addons.CheckOthers(), NonBlocking: true},
		{Name: addons.DNSPhase, Summary: "On the leader: check CoreDNS", Run: m.addons.CheckDNS(), NonBlocking: true},
		{Name: "dns-dual-stack", Summary: "On the leader: replace CoreDNS's pods once the cluster has gained IPv6", Run: m.addons.DualStackDNS(m.election.Lost), NonBlocking: true},
		new(serving.Checker).Phase(),
		n.Parts.Phase(),
		{Name: addons.OptionalPhase, Summary: "On the leader: once DNS answers, apply and check the add-ons that options turn on", Run: m.addons.Optional(), NonBlocking: true},
		m.metricsProxy.Phase(),
		{Name: "gossip", Summary: "Warn if this master's gossip is cut off", Run: m.election.Connectivity.Report, NonBlocking: true, Always: true},
		{Name: "snapshots", Summary: "Take a snapshot of etcd when one is due, and delete the oldest", Run: m.snapshots.Scheduled(), NonBlocking: true},
		{Name: "backups", Summary: "Publish the last scheduled backup, and warn if one failed or is overdue", Run: backups.Report, NonBlocking: true, Always: true},
	}
}

// phasesBeforeEtcd names the steps that come before etcd.
func phasesBeforeEtcd(phases []phase.Phase) []string {
	names := []string{agent.SetupStep}
	for _, p := range phase.Flatten(phases) {
		if p.Name == checkEtcdPhase {
			break
		}
		names = append(names, p.Name)
	}
	return names
}

// checkEtcd readies etcd's data, and then publishes the master's side of its relations.
func (m *master) checkEtcd(ctx context.Context, p *phase.Pass) error {
	keys, err := m.secrets.Require()
	if err == nil {
		err = m.joiner.PrepareData(ctx, p)
	}
	// Only a dry run of the founding leaves the cluster unfounded.
	if err != nil || !p.View.Founded() {
		return err
	}
	keys.Etcd.Keep(m.unit.Replica.Ledger().Masters())
	// The record shares its bags with the store, so they are replaced and not edited.
	peers := relation.PeersBag{Cluster: p.View.Cluster, Address: p.Self.Address, Etcd: relation.NoMember}
	if p.Record.Peers != nil {
		peers.Etcd = p.Record.Peers.Etcd
	}
	m.election.Publish(&peers)
	p.Record.Peers = &peers
	p.Record.Control = &relation.ControlBag{
		APIEndpoint: p.Self.APIServer(), CA: keys.Authority().Kubernetes.PEM, DNSAddress: p.Cluster.DNSAddress(), DNSDomain: p.Cluster.DNSDomain,
	}
	return m.joiner.CheckJoinable(ctx, p)
}
