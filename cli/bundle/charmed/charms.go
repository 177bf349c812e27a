// Package charmed knows the charms of Charmed Kubernetes, and works out what a
// bundle's applications, options and relations come to in Coven. It does no I/O.
package charmed

import (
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
	lossOfPolicy   = "Calico's network policy: NetworkPolicy objects are accepted, and nothing enforces them."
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
		losses: []string{"The load balancer's address, for clients outside the cluster: use \"coven kubeconfig\", or name your own balancer in " + catalog.OptAPIEndpoint + "."},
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
