// Package node holds the phases that masters and workers share: what makes a
// machine a Kubernetes node, and what undoes that.
package node

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/host/preflight"
	"coven/shared/network"
	"coven/shared/node/kubeadm"
	"coven/shared/node/rollout"
	"coven/shared/spec"
	"coven/shared/storage"
)

// Node is a unit in its capacity as a Kubernetes node. Its fields only cache
// observations; they are used under the unit's lock.
type Node struct {
	*agent.Unit
	// Sign gets the kubelet's keys signed. If nil, a master is called.
	Sign api.Signer
	// Facts observes the machine.
	Facts func() Facts

	phases       []phase.Phase
	pacer        *rollout.Pacer
	next         recheck
	verified     map[string]fileStamp
	kubeletStage kubeadm.Stage
	images       recheck
	planner      network.Planner
	leaks        recheck
	readiness    recheck
	message      string
	reregistered time.Time
	cephProbe    agent.Chore[storage.Probe]
	// hurries is decided with the images, once a pass: the kubelet may start at any moment.
	hurries bool
	// uninitialized is set while the Node waits for a cloud controller.
	uninitialized bool
	// touched is set by an action that may have changed the node, outside the lock.
	touched atomic.Bool
	api     apiClient
}

// New makes the node of a unit.
func New(u *agent.Unit) *Node {
	return &Node{
		Unit:         u,
		Facts:        observeFacts,
		verified:     map[string]fileStamp{},
		kubeletStage: kubeadm.Stage{Path: u.Path("staging", "kubelet.json")},
	}
}

// recheck spaces out an observation that costs too much for every pass.
type recheck struct {
	inputs string
	at     time.Time
}

// every runs check, unless it passed for the same inputs within the period.
func (r *recheck) every(period time.Duration, inputs string, check func() error) error {
	if inputs == r.inputs && time.Since(r.at) < period {
		return nil
	}
	*r = recheck{}
	if err := check(); err != nil {
		return err
	}
	*r = recheck{inputs, time.Now()}
	return nil
}

// hasRun reports whether a kubelet of Coven's ever ran on the machine.
func (n *Node) hasRun() bool {
	return host.Exists(n.kubeletStage.Path) && host.Exists(kubeletDir+"/pods")
}

// Checks lists what Preflight wants.
func (n *Node) Checks(cluster spec.Cluster, criSocket string) []preflight.Check {
	owns := func(unit string) func() bool { return func() bool { return host.OwnsUnit(unit) } }
	checks := []preflight.Check{
		preflight.Disk("/var/lib", 2048),
		preflight.Cgroups(),
		preflight.Program("nft", "nftables"),
		preflight.Program("iptables", "iptables"),
		preflight.NoForeignUnit(kubeletUnit, "uninstall it"),
		preflight.Port(catalog.KubeletPort, "the kubelet", owns(kubeletUnit)),
		preflight.Port(kubeadm.ProxyPort, "the API proxy", owns(proxyUnit)),
		{Name: "ranges", Run: func(ctx context.Context) error {
			networks, err := network.HostNetworks(ctx)
			return errors.Join(err, cluster.CheckRanges(networks))
		}},
	}
	if criSocket == "" {
		checks = append(checks, preflight.NoForeignUnit(containerdUnit, "uninstall it, and Docker if that brought it, or run the pods in it with the option "+catalog.OptCRISocket))
	}
	modules := []string{"overlay", "nf_tables"}
	if cluster.Backend != catalog.NoBackend {
		modules, checks = append(modules, network.Modules(cluster.Backend)...), append(checks, preflight.Forwarding(cluster.PodRange))
	}
	if checks = append(checks, preflight.Modules(modules...)); !host.InContainer() && host.Exists("/proc/modules") {
		checks = append(checks, preflight.Program("modprobe", "kmod"))
	}
	if n.Role != catalog.Master {
		return append(checks, preflight.Memory(900))
	}
	return append(checks,
		preflight.Memory(1700),
		preflight.Check{Name: "etcd-data", Run: func(context.Context) error {
			if host.Exists(kubeadm.EtcdDataDir+"/member/wal") && !host.Exists(kubeadm.EtcdMarker) {
				return errors.New(kubeadm.EtcdDataDir + " holds the data of another etcd; move it away")
			}
			return nil
		}},
		preflight.Port(catalog.APIServerPort, "the API server", owns(kubeletUnit)),
		preflight.Port(catalog.EtcdClientPort, "etcd", owns(kubeletUnit)),
		preflight.Port(catalog.EtcdPeerPort, "etcd", owns(kubeletUnit)),
	)
}

// Preflight is the phase that keeps an unfit machine from being changed.
func (n *Node) Preflight() phase.Phase {
	return phase.Phase{
		Name: "preflight", Summary: "Check that the machine can be a node",
		Flags: []string{agent.FlagIgnorePreflight},
		Run: func(ctx context.Context, p *phase.Pass) error {
			// Once the machine is a node, a disk that fills up must not stop its repair.
			if n.hasRun() && !p.ByHand {
				return nil
			}
			warnings, err := preflight.Run(ctx, n.Checks(p.Cluster, p.Spec.CRISocket(p.Self.Unit.App())), n.Settings.IgnorePreflight)
			p.Record.Warnings = append(p.Record.Warnings, warnings...)
			if err != nil {
				return phase.Blocked("%s", strings.TrimSpace(err.Error()))
			}
			return nil
		},
	}
}
