// Package charmed knows the charms of Charmed Kubernetes, and works out what a
// bundle's applications, options and relations come to in Coven. It does no I/O.
package charmed

import (
	"path"
	"slices"

	"coven/shared/catalog"
)

const (
	controlPlane    = "kubernetes-control-plane"
	oldControlPlane = "kubernetes-master"
)

// job marks the built-in parts that the translation has a rule for.
type job int

const (
	otherJob job = iota
	datastore
	podNetwork
)

// Charm is a charm of Charmed Kubernetes that Coven can stand in for.
type Charm struct {
	Name string
	// Role is what its units become. It is empty if its job is built in.
	Role catalog.Role

	job job
	// builtIn says what does the job in Coven.
	builtIn   string
	options   []option
	endpoints []catalog.Endpoint
	actions   []string
	// losses lists the features that the charm always has and Coven lacks.
	losses []string
}

// BuiltIn reports whether the charm's applications get no units in Coven.
func (c Charm) BuiltIn() bool { return c.Role == "" }

const (
	builtInNetwork = "Coven's pod network"
	lossOfPolicy   = "Calico's own kinds of policy, such as GlobalNetworkPolicy: Coven enforces Kubernetes' NetworkPolicy."
)

var charms = []Charm{
	{
		Name: controlPlane, Role: catalog.Master, options: controlPlaneOptions, endpoints: controlPlaneEndpoints,
		actions: []string{
			"apply-manifest", "cis-benchmark", "get-kubeconfig", "namespace-create", "namespace-delete", "namespace-list",
			"restart", "upgrade", "user-create", "user-delete", "user-list",
		},
		losses: []string{"The charm's users and their tokens: sign in with the certificate of \"coven kubeconfig\", or as a service account."},
	},
	{
		Name: "kubernetes-worker", Role: catalog.Worker, options: workerOptions, endpoints: workerEndpoints,
		actions: []string{"cis-benchmark", "upgrade"},
	},
	{
		Name: "kubernetes-e2e", Role: catalog.E2E, options: snapOptions, endpoints: e2eEndpoints,
		losses: []string{"The upstream end-to-end suite: the test action runs Coven's own checks."},
	},
	{
		Name: "etcd", job: datastore, builtIn: "each master runs an etcd member", options: etcdOptions, endpoints: etcdEndpoints,
		losses: []string{"The etcd charm's actions: for snapshot and restore, use \"coven backup\" and \"coven restore\"."},
	},
	{Name: "easyrsa", builtIn: "the masters hold the certificate authority", endpoints: easyRSAEndpoints},
	{Name: "containerd", builtIn: "each node runs containerd", options: containerdOptions, endpoints: containerdEndpoints},
	{
		Name: "kubeapi-load-balancer", builtIn: "each node has its own proxy to the masters", options: balancerOptions, endpoints: balancerEndpoints,
		losses: []string{"The load balancer's address, for clients outside the cluster: put it in " + catalog.OptAPIVIP + ", or name your own balancer in " + catalog.OptAPIEndpoint + "."},
	},
	{Name: "flannel", job: podNetwork, builtIn: builtInNetwork, options: flannelOptions, endpoints: networkEndpoints},
	{Name: "calico", job: podNetwork, builtIn: builtInNetwork, options: calicoOptions, endpoints: networkEndpoints, losses: []string{lossOfPolicy}},
	{Name: "canal", job: podNetwork, builtIn: builtInNetwork, options: slices.Concat(flannelOptions, felixOptions), endpoints: networkEndpoints, losses: []string{lossOfPolicy}},
}

// ByName returns the charm of that name, present or former.
func ByName(name string) (Charm, bool) {
	if name == oldControlPlane {
		name = controlPlane
	}
	return find(func(c Charm) bool { return c.Name == name })
}

// Counterpart returns the charm that the role takes the place of.
func Counterpart(role catalog.Role) (Charm, bool) {
	return find(func(c Charm) bool { return c.Role == role && !c.BuiltIn() })
}

func find(match func(Charm) bool) (Charm, bool) {
	if i := slices.IndexFunc(charms, match); i >= 0 {
		return charms[i], true
	}
	return Charm{}, false
}

// Names lists the names that ByName knows.
func Names() []string {
	names := []string{oldControlPlane}
	for _, c := range charms {
		names = append(names, c.Name)
	}
	return names
}

// OtherName returns the control plane's present name for its former one, and
// the reverse. Bundles and overlays of different ages mix the two.
func OtherName(name string) (string, bool) {
	switch name {
	case controlPlane:
		return oldControlPlane, true
	case oldControlPlane:
		return controlPlane, true
	}
	return "", false
}

// Refusal says why Coven cannot stand in for a charm.
type Refusal struct {
	Cause string
	// Instead is what to do once the application is removed.
	Instead string
}

// refusals lists the charms of the usual overlays, as patterns for path.Match.
var refusals = []struct {
	charms []string
	Refusal
}{
	{[]string{"ceph", "ceph-*", "microceph"}, Refusal{
		"Coven deploys no Ceph for production, and has a driver of its own",
		"set " + catalog.OptCephMonitors + ", " + catalog.OptCephUser + " and " + catalog.OptCephKey + " on the control plane to use a Ceph that you run",
	}},
	{[]string{"aws-*", "azure-*", "gcp-*", "openstack-*", "vsphere-*", "cinder-csi"}, Refusal{
		"Coven has no cloud integration", "do without the cloud's load balancers, volumes and identities",
	}},
	{[]string{"vault", "vault-*"}, Refusal{
		"Coven cannot take certificates or keys from Vault", "let the masters be the certificate authority",
	}},
	{[]string{"mysql*", "percona-cluster"}, Refusal{
		"Coven runs no database", "run it elsewhere if more than Vault or Keystone uses it",
	}},
	{[]string{"keystone", "keystone-*"}, Refusal{
		"Coven cannot sign users in through Keystone", "use certificates or service accounts",
	}},
	{[]string{"cilium", "kube-ovn", "tigera-*"}, Refusal{
		"Coven's pod network is no stand-in for it",
		"use Coven's network, or set " + catalog.OptCNIBackend + " to " + string(catalog.NoBackend) + " on the control plane and install yours with kubectl",
	}},
	{[]string{"docker", "kata"}, Refusal{
		"Coven's nodes run containerd with runc only", "run the pods on those",
	}},
	{[]string{"hacluster", "keepalived"}, Refusal{
		"the masters hold a virtual address themselves", "put it in " + catalog.OptAPIVIP + ", or " + ownBalancer,
	}},
	{[]string{"elasticsearch", "filebeat", "grafana*", "graylog", "kibana", "nagios", "nrpe", "prometheus*", "telegraf"}, Refusal{
		"Coven deploys no monitoring or logging", "run it in the cluster or elsewhere; \"coven monitoring config\" writes what Prometheus and Grafana need",
	}},
}

// Refused reports whether the charm is one of those that usually go with
// Charmed Kubernetes and have no stand-in.
func Refused(name string) (Refusal, bool) {
	for _, r := range refusals {
		for _, pattern := range r.charms {
			if match, _ := path.Match(pattern, name); match {
				return r.Refusal, true
			}
		}
	}
	return Refusal{}, false
}
