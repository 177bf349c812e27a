package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	kubeletconfig "k8s.io/kubelet/config/v1beta1"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/host"
	"coven/shared/host/preflight"
	"coven/shared/network"
	"coven/shared/node/kubeadm"
	"coven/shared/spec"
)

const codePreflight health.Code = "preflight-failed"

// Preflight keeps an unfit machine from being changed.
type Preflight struct {
	Role     catalog.Role
	Settings *agent.Settings
	Facts    func() Facts

	// passed lists the checks that have passed, and are too slow to repeat on each pass.
	passed []string
}

// Phase runs the checks, until the kubelet has run.
func (pf *Preflight) Phase() phase.Phase {
	return phase.Phase{
		Name: "preflight", Summary: "Check that the machine can be a node",
		Flags: []string{agent.FlagIgnorePreflight},
		Run: func(ctx context.Context, p *phase.Pass) error {
			// Once the machine is a node, a disk that fills up must not stop its repair.
			if kubeletHasRun(pf.Role) && !p.ByHand {
				return nil
			}
			checks := pf.Checks(api.PreflightRequest{Spec: p.Spec, App: p.Self.Unit.App(), Node: p.Self.Node, Address: p.Self.Address})
			checks = slices.DeleteFunc(checks, func(c preflight.Check) bool { return slices.Contains(pf.passed, c.Name) })
			warnings, err := preflight.Run(ctx, checks, pf.Settings.IgnorePreflight)
			for _, warning := range warnings {
				p.Warn("%s", warning)
			}
			if err != nil {
				return health.Blocked(codePreflight, "%v", err)
			}
			if warnings == nil {
				pf.passed = []string{podInputCheck}
			}
			return nil
		},
	}
}

// Checks lists what a machine needs to become the node in the request.
func (pf *Preflight) Checks(c api.PreflightRequest) []preflight.Check {
	cluster, ownRuntime := c.Spec.Cluster(), c.Spec.CRISocket(c.App) == ""
	owns := func(unit string) func() bool { return func() bool { return host.OwnsUnit(unit) } }
	checks := []preflight.Check{
		preflight.DiskSpaces(rooms(c, evictionThresholds(pf.Facts(), c.Spec.Kubelet(c.App)), host.Exists(host.Bin("kubelet")))...),
		preflight.Cgroups(),
		preflight.KernelVersion(),
		preflight.NodeName(c.Node),
		preflight.Program("nft", "nftables"),
		preflight.Program("iptables", "iptables"),
		preflight.NoForeignUnit(kubeletUnit, "uninstall it"),
		preflight.Port(catalog.KubeletPort, "the kubelet", owns(kubeletUnit)),
		preflight.Port(kubeadm.ProxyPort, "the API proxy", owns(proxyUnit)),
		preflight.Port(imageServerPort, "the image server", owns(imageServerUnit)),
		{Name: "ranges", Run: func(ctx context.Context) error {
			networks, err := network.HostNetworks(ctx)
			return errors.Join(err, cluster.CheckRanges(networks))
		}},
	}
	if ownRuntime {
		checks = append(checks, preflight.NoForeignUnit(containerdUnit, "uninstall it, and Docker if that brought it, or run the pods in it with the option "+catalog.OptCRISocket))
	}
	checks = append(checks, confinementChecks(c.Spec, c.App, pf.Facts())...)
	if cluster.DualStack() {
		checks = append(checks, ipv6Check(c.Address, cluster.Backend))
	}
	modules := []string{"overlay", "nf_tables"}
	if cluster.Backend != catalog.NoBackend {
		modules = append(modules, network.Modules(cluster.Backend)...)
		checks = append(checks, preflight.Forwarding(cluster.PodRanges), podInput(pf.Role, cluster.PodRanges, c.Address),
			preflight.PrivateAddress(c.Address, c.Spec.AllowsPublicAddresses()))
	}
	if checks = append(checks, preflight.Modules(modules...)); !host.InContainer() && host.Exists("/proc/modules") {
		checks = append(checks, preflight.Program("modprobe", "kmod"))
	}
	if pf.Role != catalog.Master {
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

// ipv6Check checks that the machine can be a node of a dual-stack cluster.
func ipv6Check(address netip.Addr, backend catalog.Backend) preflight.Check {
	return preflight.Check{Name: "ipv6", Run: func(context.Context) error {
		mtu, err := network.PodMTU(address, backend)
		if err == nil {
			err = network.CheckIPv6(mtu)
		}
		if err == nil {
			_, err = bestAddress6(address)
		}
		return err
	}}
}

func bestAddress6(address netip.Addr) (netip.Addr, error) {
	found, err := network.FindAddresses6(address)
	if err != nil {
		return netip.Addr{}, err
	}
	return found.Best()
}

const podInputCheck = "pod-input"

// podInput checks that the firewall lets pods call the node. They do so from their own addresses, not from a node's.
func podInput(role catalog.Role, pods catalog.Ranges, address netip.Addr) preflight.Check {
	ports := []uint16{catalog.KubeletPort}
	if role == catalog.Master {
		ports = []uint16{catalog.APIServerPort, catalog.KubeletPort}
	}
	return preflight.Check{Name: podInputCheck, Run: func(ctx context.Context) error {
		// The check listens on the ports, which would collide with a kubelet or an API server that starts.
		if host.OwnsUnit(kubeletUnit) {
			return nil
		}
		for _, r := range pods {
			node, nft, iptables := address, "ip", "iptables"
			if r.Addr().Is6() {
				nft, iptables = "ip6", "ip6tables"
				// The check ipv6 reports a machine without an address.
				if node, _ = bestAddress6(address); !node.IsValid() {
					continue
				}
			}
			port, err := network.BlockedForPods(ctx, r, node, ports)
			if err != nil {
				return err
			}
			if port != 0 {
				return fmt.Errorf(`the firewall keeps pods from TCP port %d of this machine; accept input from the pod range, with nftables' rule "%[3]s saddr %[2]s accept", `+
					`"%[4]s -I INPUT -s %[2]s -j ACCEPT", "ufw allow from %[2]s" or "firewall-cmd --permanent --zone=trusted --add-source=%[2]s"`, port, r, nft, iptables)
			}
		}
		return nil
	}}
}

// defaultEviction holds the kubelet's own thresholds for disks.
var defaultEviction = map[string]string{"nodefs.available": "10%", "nodefs.inodesFree": "5%", "imagefs.available": "15%", "imagefs.inodesFree": "5%"}

// evictionThresholds returns the hard thresholds that the node's kubelet will have.
func evictionThresholds(f Facts, o spec.Kubelet) map[string]string {
	var c kubeletconfig.KubeletConfiguration
	if f.Container {
		c.EvictionHard = containerEviction()
	}
	if len(o.Config) > 0 {
		// The option was checked against this type.
		_ = json.Unmarshal(o.Config.JSON(), &c)
	}
	thresholds := map[string]string{}
	if c.EvictionHard == nil || c.MergeDefaultEvictionSettings != nil && *c.MergeDefaultEvictionSettings {
		maps.Copy(thresholds, defaultEviction)
	}
	maps.Copy(thresholds, c.EvictionHard)
	return thresholds
}

// rooms lists what the node needs of its disks. Once installing has begun, it uses
// up the free space that was required for it, so only the kubelet's thresholds still count.
func rooms(c api.PreflightRequest, evict map[string]string, installing bool) []preflight.DiskSpace {
	const least, images = 2 << 30, 1 << 30
	pods := preflight.DiskSpace{Dir: kubeletDir, Evict: evict["nodefs.available"], EvictInodes: evict["nodefs.inodesFree"], Copy: c.Copy, CopyDir: host.Root}
	runtime := preflight.DiskSpace{Dir: containerdRoot, Evict: evict["imagefs.available"], EvictInodes: evict["imagefs.inodesFree"], Copy: c.Copy, CopyDir: host.Root}
	if !installing {
		runtime.Least, runtime.Growth = least, images
	}
	return []preflight.DiskSpace{runtime, pods}
}
