// Package master wires the master's components together. It has one list each of the
// phases, the leader's duties, the calls that a master answers, and its actions.
package master

import (
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"coven/master-agent/internal/addons"
	"coven/master-agent/internal/commit"
	"coven/master-agent/internal/controlplane"
	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/extras"
	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/leader"
	"coven/master-agent/internal/membership"
	"coven/master-agent/internal/metrics"
	"coven/master-agent/internal/nodes"
	"coven/master-agent/internal/offsite"
	"coven/master-agent/internal/recovery"
	"coven/master-agent/internal/secrets"
	"coven/master-agent/internal/shutout"
	"coven/master-agent/internal/upkeep"
	"coven/master-agent/internal/users"
	"coven/master-agent/internal/vip"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/dump"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/shared/node/kubeadm"
	"coven/shared/node/metricsproxy"
	"coven/shared/relation"
)

// master holds the components. It has no state or behaviour of its own.
type master struct {
	unit     *agent.Unit
	node     node.Node
	secrets  *secrets.Holder
	election *leader.Election

	pods   *controlplane.Pods
	health *controlplane.Health
	joiner *membership.Joiner
	member upkeep.Member
	vip    *vip.Keeper

	writer    *commit.Writer
	proposals *commit.Proposals
	planner   *commit.Planner

	access     *nodes.Access
	users      *users.Service
	authorizer *shutout.Authorizer
	addons     *addons.Set
	extras     *extras.Keeper

	snapshots *recovery.Snapshots
	backups   *recovery.Backups
	restorer  *recovery.Restorer
	offsite   *offsite.Sender

	metrics      *metrics.Collector
	metricsProxy *metricsproxy.Proxy
}

// Role describes the master to the agent.
func Role(u *agent.Unit) agent.Role { return newMaster(u).role() }

func newMaster(u *agent.Unit) *master {
	keys := secrets.NewHolder(u, controlplane.AuthoritiesJob)
	m := &master{unit: u, node: node.New(u, keys.SignOwn), secrets: keys}
	m.election = &leader.Election{Unit: u, Secrets: keys, Connectivity: &leader.Connectivity{Unit: u}, Duties: m.duties}

	m.pods = controlplane.NewPods(u, m.node.Runtime.CRI, keys)
	m.snapshots = &recovery.Snapshots{Unit: u, Secrets: keys}
	m.backups = &recovery.Backups{Unit: u, Secrets: keys}
	m.offsite = &offsite.Sender{
		Ledger: u.Replica.Ledger, Model: func() ledger.Key { return u.Replica.Store.Model() }, Secret: u.Vault.Get, Seal: m.backups.Seal,
		Published:  func() relation.BackupsBag { return u.Replica.View().Backups() },
		OwnFolders: []string{"/", host.StateRoot, kubeadm.EtcdDataDir}, Log: u.Log, Wake: u.Wake,
	}
	m.restorer = &recovery.Restorer{Unit: u, Secrets: keys, StopControlPlane: m.pods.Stop}

	m.health = &controlplane.Health{Pods: m.pods}
	m.joiner = &membership.Joiner{
		Store: u.Replica, Folder: etcd.Folder{}, Pods: m.pods, Health: m.health, Keys: m.joinKeys, AskPromotion: m.askPromotion,
		APIReady: controlplane.AnyAPIServerReady, Snapshots: m.snapshots.Dir(), Now: time.Now,
	}
	m.health.CheckEtcd = m.joiner.Join
	m.member = upkeep.Member{Unit: u, Secrets: keys}
	m.vip = &vip.Keeper{Services: u.Services, Jobs: u.Jobs, Secrets: keys, Etcd: controlplane.EtcdCredential, Serving: controlplane.ServingCredential, Log: u.Log}

	m.access = &nodes.Access{Replica: u.Replica, Log: u.Log, Secrets: keys, Leads: m.election.Leads, KubeadmConfig: m.pods.KubeadmConfig}
	m.addons = &addons.Set{Unit: u, Secrets: keys, Leads: m.election.Leads}
	m.extras = &extras.Keeper{Unit: u, Secrets: keys, Library: &extras.Library{Vault: u.Vault.Get}, Leads: m.election.Leads, Leading: m.election.Leading}

	m.writer = &commit.Writer{Store: u.Replica, Connect: m.connect, Log: u.Log}
	check := &commit.Checker{Replica: u.Replica, Vault: u.Vault, Addons: m.addons, Manifests: m.extras.Library, Member: m.member, VIP: m.vip, Members: func(k *secrets.Keys) *membership.Members { return m.members(k, u.Log) }}
	m.planner = &commit.Planner{Unit: u, Secrets: keys, Check: check}
	m.proposals = &commit.Proposals{Unit: u, Secrets: keys, Writer: m.writer, Check: check, CheckNewRanges: m.planner.CheckNewRanges}

	m.users = &users.Service{Unit: u, Secrets: keys, Ledger: m.writer}
	m.authorizer = &shutout.Authorizer{Unit: u}

	m.metrics = &metrics.Collector{Settings: &u.Settings, View: u.Replica.View, Leading: m.election.Leading, Snapshots: m.snapshots.Times, Now: time.Now}
	u.Metrics.Register(m.metrics)
	m.metricsProxy = controlplane.MetricsProxy(u, keys)
	return m
}

func (m *master) role() agent.Role {
	phases := m.phases()
	m.restorer.PhasesBeforeEtcd = phasesBeforeEtcd(phases)
	return node.Paced(m.unit, agent.Role{
		Phases:  phases,
		Leave:   append([]phase.Phase{m.vip.Leave()}, node.Leave(m.unit.Services, m.node.Driver)...),
		Actions: m.actions(),
		Routes:  append(m.routes(), m.node.Routes()...),
		Dump:    m.dumpCluster,
		Background: func(ctx context.Context) {
			// Informers log each lost connection, which the phases report already.
			klog.SetLogger(logr.Discard())
			var wg sync.WaitGroup
			wg.Go(func() { m.authorizer.Run(ctx) })
			wg.Go(func() { shutout.EndStreams(ctx, m.unit.Replica, m.unit.Log) })
			m.election.Run(ctx)
			wg.Wait()
		},
		CommittedLedger: ledgerInEtcd,
		Checks:          m.node.Preflight.Checks,
		Commands:        append(m.node.Commands(), m.commands()...),
	}, m.snapshots)
}

func (m *master) connect() (commit.Etcd, commit.Signer, error) {
	keys, own, err := m.secrets.OwnEtcd()
	if err != nil {
		return nil, nil, err
	}
	return own, keys.Ring, nil
}

func (m *master) joinKeys() (membership.Keys, error) {
	keys, err := m.secrets.Require()
	if err != nil {
		return membership.Keys{}, err
	}
	return membership.Keys{Etcd: keys.Etcd, Model: keys.Ring.FirstKey(), CA: keys.Authority().Kubernetes.PEM}, nil
}

func (m *master) askPromotion(ctx context.Context, p *phase.Pass) error {
	_, err := api.AskMasters(p.View, func(other api.Peer) (struct{}, error) { return m.unit.Client.Promote(ctx, other) }, m.unit.Name)
	return err
}

func (m *master) members(keys *secrets.Keys, log *slog.Logger) *membership.Members {
	return &membership.Members{Self: m.unit.Replica.Grant(), Store: m.unit.Replica, Etcd: keys.Etcd, CheckAPI: controlplane.CheckAPIServer, Change: kube.Logged(log), Now: time.Now}
}

// dumpCluster adds what the master's own API server tells.
func (m *master) dumpCluster(ctx context.Context, p *dump.Part) {
	keys, err := m.secrets.Keys()
	if err != nil {
		p.Gap("the Kubernetes API: %v", err)
		return
	}
	// The machine's own files must have their time, whatever the API does.
	ctx, cancel := context.WithTimeout(ctx, dump.Timeout/3)
	defer cancel()
	kube.Dump(ctx, keys.Kube.Typed(), p)
}

// ledgerInEtcd reads the ledger from this master's own member, with nothing but the installed certificates.
func ledgerInEtcd(ctx context.Context, self netip.Addr) (ledger.Signed, error) {
	pool := etcd.NewPool(controlplane.EtcdCredential)
	defer pool.Keep(nil)
	return pool.Ledger(ctx, self)
}
