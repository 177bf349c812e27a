package charmed

import (
	"fmt"
	"slices"
	"strings"

	"coven/shared/catalog"
)

// option is a row of the table: what becomes of one option of a charm.
//
// The catalog comes first. Once it has an option of the row's name, also with
// '-' for '_', the value goes there, and so does byDefault. An option of a
// control plane, worker or e2e charm needs no row for that.
type option struct {
	name string
	// as is the catalog's name for it, if that is another.
	as string
	// shared is set where the control plane takes the value for all applications.
	shared bool
	// derive sets options of the control plane, where no single one takes the value.
	derive func(value string, s surroundings) ([]assignment, error)

	// byDefault is the charm's default. It is left out where that is a long document.
	byDefault string
	// defaultLoss is what the default gives and Coven does not.
	defaultLoss string
	// keptLoss is what is lost although the catalog takes the value.
	keptLoss string
	// met lists values that ask for no more than Coven does. So does a default
	// that has no defaultLoss.
	met []string
	// fate is that of every other value, and why explains it.
	fate fate
	why  string
}

type fate int

const (
	// refused stops the deploy. Its why is "CAUSE; FIX".
	refused fate = iota
	// lost goes into the list of losses. It is for the settings of a part that
	// is lost anyway. Its why is a sentence.
	lost
	// moot makes no difference in Coven. Its why is a clause.
	moot
)

const (
	optChannel = "channel"
	yes, no    = "true", "false"

	ownBalancer = "name your own balancer or DNS name in " + catalog.OptAPIEndpoint + " on the control plane"
	noWebhook   = "Coven has no option of its own for this webhook; put its kubeconfig in " + catalog.OptExtraFiles + ", and name that in " + catalog.OptAPIArgs
	noBGP       = "Coven's pod network speaks no BGP; remove the option, or replace the application with your own network (" + catalog.OptCNIBackend + ": none)"
	fromPayload = "programs and images come from the payload"

	lossOfIngress   = "The NGINX ingress controller, with its settings and annotations: Traefik takes its place on every worker, with the IngressClass traefik."
	lossOfIPv6First = "IPv6 as the preferred family: a pod's first address is IPv4, and so is a Service's unless it sets ipFamilies."
	lossOfGPU       = "NVIDIA's drivers and runtime, on machines that have a GPU."
)

// each gives several options the same row.
func each(row option, names ...string) (rows []option) {
	for _, row.name = range names {
		rows = append(rows, row)
	}
	return rows
}

var (
	snapOptions = []option{
		{name: optChannel, fate: moot, why: "the payload sets the version"},
		{name: "snapd_refresh", fate: moot, why: "Coven installs no snaps"},
	}
	nagiosOptions = each(option{fate: moot, why: "nothing reports to Nagios"}, "nagios_context", "nagios_servicegroups")

	// frontOptions say how clients reach the API.
	frontOptions = slices.Concat(
		[]option{{name: "extra_sans"}, {name: "loadbalancer-ips", derive: fromBalancerAddresses}},
		each(option{why: "Coven needs no hacluster; remove the option, and put the address in " + catalog.OptAPIVIP + " or " + ownBalancer}, "ha-cluster-vip", "ha-cluster-dns"),
	)

	nodeOptions = slices.Concat(snapOptions, nagiosOptions,
		each(option{}, catalog.OptKubeletArgs, catalog.OptKubeletConfig),
		each(option{shared: true}, catalog.OptProxyArgs, catalog.OptProxyConfig),
		[]option{{
			name:        catalog.OptSysctl,
			defaultLoss: "The charms' kernel settings, such as larger neighbour tables and inotify limits: put those you need in " + catalog.OptSysctl + ".",
		}},
	)
)

var controlPlaneOptions = slices.Concat(nodeOptions, frontOptions,
	each(option{}, catalog.OptAPIArgs, catalog.OptControllerManagerArgs, catalog.OptSchedulerArgs, catalog.OptAuditWebhook),
	each(option{why: noWebhook}, "authn-webhook-endpoint", "authorization-webhook-config-file"),
	[]option{
		{name: catalog.OptServiceCIDR, byDefault: "10.152.183.0/24"},
		{name: catalog.OptDNSDomain, byDefault: "cluster.local"},
		{name: catalog.OptLabels, byDefault: "node-role.kubernetes.io/control-plane="},
		{name: catalog.OptTaints, byDefault: "node-role.kubernetes.io/control-plane:NoSchedule"},
		{name: "ignore-missing-cni", byDefault: no, derive: fromMissingNetwork},
		{
			name: "allow-privileged", byDefault: "auto", met: []string{yes},
			defaultLoss: "The ban on privileged containers while no add-on needs them: Coven allows them, so limit them with Pod Security admission.",
			why:         "Coven's API server always allows privileged containers; remove the option, and limit them with Pod Security admission",
		},
		{name: "authorization-mode", byDefault: "Node,RBAC", met: []string{"RBAC,Node"}, why: "Coven authorises by Node and RBAC; remove the option, and add other modes with authorization-mode in " + catalog.OptAPIArgs},
		{name: catalog.OptAuditPolicy, defaultLoss: "The audit log under the charm's own policy: Coven logs by its own, unless you set " + catalog.OptAuditPolicy + "."},
		{name: "dns-provider", byDefault: "auto", met: []string{"core-dns"}, why: "Coven always runs CoreDNS; remove the option"},
		{name: "default-storage", byDefault: "auto", why: "Coven does not pick the default storage class; remove the option, and annotate the class with kubectl"},
		{name: "enable-dashboard-addons", byDefault: yes, met: []string{no}, defaultLoss: "The Kubernetes dashboard: install it yourself if you use it."},
		{name: "enable-metrics", byDefault: yes},
		{name: "enable-nvidia-plugin", met: []string{no}, why: "Coven installs no GPU plugin; remove the option, and install one with kubectl"},
		{name: "default-cni", fate: moot, why: "there is one pod network"},
		{name: "image-registry", fate: moot, why: fromPayload},
		{name: "ignore-kube-system-pods", fate: moot, why: "other pods do not count towards a unit's status"},
	},
)

var workerOptions = slices.Concat(nodeOptions,
	[]option{
		// The cluster has one controller, which runs if any application of workers asks for it.
		{name: "ingress", shared: true, byDefault: yes, met: []string{no}, defaultLoss: lossOfIngress, keptLoss: lossOfIngress},
		{name: "ignore-missing-cni", fate: moot, why: "the control plane's options choose the pod network"},
	},
	each(option{fate: lost, why: lossOfIngress},
		"ingress-default-ssl-certificate", "ingress-default-ssl-key", "ingress-proxy-real-ip-cidr", "nginx-image"),
	each(option{byDefault: no, fate: lost, why: lossOfIngress},
		"ingress-ssl-chain-completion", "ingress-ssl-passthrough", "ingress-use-forwarded-headers"),
)

var etcdOptions = slices.Concat(snapOptions, nagiosOptions, []option{
	{name: "port", byDefault: "2379", why: "Coven's etcd serves clients on port 2379; remove the option"},
	{name: "management_port", byDefault: "2380", why: "Coven's etcd serves its peers on port 2380; remove the option"},
	{name: "bind_to_all_interfaces", fate: moot, why: "etcd listens on the master's own address and on loopback"},
	{name: "bind_with_insecure_http", byDefault: no, why: "Coven's etcd serves clients over TLS only; remove the option"},
	{name: "tls_cipher_suites", why: "Coven has no option of its own for etcd's ciphers; give cipher-suites in " + catalog.OptEtcdArgs + " on the control plane"},
})

var containerdOptions = slices.Concat(
	[]option{
		{name: "gpu_driver", byDefault: "auto", met: []string{"none"}, defaultLoss: lossOfGPU, why: "Coven installs no GPU driver; remove the option"},
		{name: "runtime", byDefault: "auto", met: []string{"runc"}, why: "Coven's containerd uses runc by default; remove the option, and give another runtime in extra-runtimes"},
		{name: "shim", byDefault: "containerd-shim", why: "Coven's containerd uses its runc shim; remove the option"},
		{name: "disable-juju-proxy", fate: moot, why: "Juju's proxy settings do not reach containerd"},
	},
	each(option{}, catalog.OptRegistries, catalog.OptHTTPProxy, catalog.OptHTTPSProxy, catalog.OptNoProxy),
	each(option{fate: moot, why: "Coven writes containerd's configuration and service"}, "config_version", "kill_signal"),
	each(option{fate: lost, why: lossOfGPU}, "nvidia_apt_key_urls", "nvidia_apt_packages", "nvidia_apt_sources"),
)

var balancerOptions = slices.Concat(frontOptions, nagiosOptions,
	each(option{fate: moot, why: "there is no balancer; the masters serve the API on port 6443"}, "port", "proxy_read_timeout"),
)

var flannelOptions = slices.Concat(nagiosOptions,
	[]option{
		{name: "cidr", as: catalog.OptPodCIDR, byDefault: "10.1.0.0/16"},
		{name: "iface", why: "pod traffic takes the link that holds the node's address; remove the option"},
	},
	each(option{byDefault: "0", why: "Coven's tunnel has a fixed port and ID; remove the option"}, "port", "vni"),
)

// felixOptions are those that Calico and Canal share.
var felixOptions = slices.Concat(
	each(option{fate: moot, why: fromPayload}, "calico-node-image", "calico-policy-image", "image-registry"),
	each(option{fate: moot, why: "it is a setting of Calico's own programs"}, "ignore-loose-rpf", "disable-vxlan-tx-checksumming"),
)

var calicoOptions = slices.Concat(felixOptions,
	[]option{
		{name: "cidr", as: catalog.OptPodCIDR, byDefault: "192.168.0.0/16"},
		{name: "vxlan", derive: fromVXLAN},
		{name: "ipip", derive: fromTunnelMode},
		{name: "veth-mtu", fate: lost, why: "A fixed MTU for pods: theirs follows that of the node's link."},
		{name: "nat-outgoing", byDefault: yes, why: "Coven masquerades all traffic that leaves the cluster; remove the option"},
		{name: "manage-pools", byDefault: yes, why: "Coven manages the pods' ranges itself; remove the option, and set cidr"},
		{name: "node-to-node-mesh", byDefault: yes, why: noBGP},
		{name: "global-as-number", byDefault: "64512", why: noBGP},
	},
	each(option{why: noBGP},
		"bgp-service-cluster-ips", "bgp-service-external-ips", "bgp-service-loadbalancer-ips", "global-bgp-peers", "route-reflector-cluster-ids",
		"subnet-as-numbers", "subnet-bgp-peers", "unit-as-numbers", "unit-bgp-peers"),
)

// assignment is a value for an option of the catalog.
type assignment struct{ option, value string }

// surroundings is the other facts of the bundle that an option's translation depends on.
type surroundings struct {
	app Application
	// networked is set when the bundle has an application for the pod network.
	networked bool
}

func backend(b catalog.Backend) []assignment {
	return []assignment{{catalog.OptCNIBackend, string(b)}}
}

// fromTunnelMode reads Calico's vxlan and ipip. Coven's one tunnel serves for both.
func fromTunnelMode(mode string, _ surroundings) ([]assignment, error) {
	switch strings.ToLower(mode) {
	case "always", "crosssubnet":
		return backend(catalog.VXLAN), nil
	case "never", "":
		return nil, nil
	}
	return nil, fmt.Errorf("%q is not a mode; write Always, CrossSubnet or Never", mode)
}

// fromVXLAN routes pod traffic as it is, as Calico does, when both tunnels are off.
func fromVXLAN(mode string, s surroundings) ([]assignment, error) {
	ipip, _ := s.app.value("ipip")
	if tunnel, _ := fromTunnelMode(ipip, s); tunnel == nil && strings.EqualFold(mode, "never") {
		return backend(catalog.HostGateway), nil
	}
	return fromTunnelMode(mode, s)
}

// fromMissingNetwork turns off Coven's pod network when the operator will install their own.
func fromMissingNetwork(ignore string, s surroundings) ([]assignment, error) {
	if ignore == yes && !s.networked {
		return backend(catalog.NoBackend), nil
	}
	return nil, nil
}

// fromBalancerAddresses gives clients the first address, and the certificate all.
func fromBalancerAddresses(value string, _ surroundings) ([]assignment, error) {
	addresses := strings.Fields(value)
	if len(addresses) == 0 {
		return nil, nil
	}
	return []assignment{{catalog.OptAPIEndpoint, addresses[0]}, {catalog.OptExtraSANs, strings.Join(addresses, " ")}}, nil
}
