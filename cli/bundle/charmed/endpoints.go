package charmed

import (
	"slices"

	"coven/shared/catalog"
)

// The interfaces that join the charms to each other.
const (
	viaCertificates = "tls-certificates"
	viaEtcd         = "etcd"
	viaCNI          = "kubernetes-cni"
	viaRuntime      = "container-runtime"
	viaBalancer     = "loadbalancer"
	viaAddress      = "public-address"
	viaHTTP         = "http"
	viaTokens       = "tokens"
)

var (
	needsCertificates = requires("certificates", viaCertificates)
	needsControl      = requires(catalog.KubeControl, catalog.KubeControl)
	needsEtcd         = requires("etcd", viaEtcd)

	nodeEndpoints = append(outward("aws", "azure", "gcp", "openstack", "cos-agent", "coordinator"),
		needsCertificates, provides("cni", viaCNI), provides("container-runtime", viaRuntime))
	controlPlaneEndpoints = slices.Concat(nodeEndpoints,
		outward("ceph-client", "dns-provider", "external-cloud-provider", "ha", "keystone-credentials", "peer", "vault-kv"),
		[]catalog.Endpoint{
			provides(catalog.KubeControl, catalog.KubeControl), provides("tokens", viaTokens), needsEtcd,
			requires("loadbalancer-external", viaBalancer), requires("loadbalancer-internal", viaBalancer),
			// Bundles that say kubernetes-master use these two.
			provides("kube-api-endpoint", viaHTTP), requires("loadbalancer", viaAddress),
		})
	workerEndpoints = slices.Concat(nodeEndpoints, outward("ingress-proxy"),
		[]catalog.Endpoint{needsControl, requires("tokens", viaTokens), requires("kube-api-endpoint", viaHTTP)})
	e2eEndpoints = []catalog.Endpoint{needsControl, needsCertificates}

	etcdEndpoints       = append(outward("cluster", "proxy", "cos-agent"), provides("db", viaEtcd), needsCertificates)
	easyRSAEndpoints    = []catalog.Endpoint{provides("client", viaCertificates)}
	containerdEndpoints = append(outward("docker-registry", "untrusted"), requires("containerd", viaRuntime))
	networkEndpoints    = []catalog.Endpoint{requires("cni", viaCNI), needsEtcd}
	balancerEndpoints   = append(outward("ha", "cos-agent"), needsCertificates, provides("lb-consumers", viaBalancer),
		provides("loadbalancer", viaAddress), provides("website", viaHTTP), requires("apiserver", viaHTTP))
)

func provides(name, via string) catalog.Endpoint {
	return catalog.Endpoint{Name: name, Interface: via, Side: catalog.Provides}
}

func requires(name, via string) catalog.Endpoint {
	return catalog.Endpoint{Name: name, Interface: via, Side: catalog.Requires}
}

// outward declares endpoints that fit none of the charms here.
func outward(names ...string) (endpoints []catalog.Endpoint) {
	for _, name := range names {
		endpoints = append(endpoints, catalog.Endpoint{Name: name})
	}
	return endpoints
}

// Endpoints lists the names of the charm's endpoints.
func (c Charm) Endpoints() (names []string) {
	for _, e := range c.endpoints {
		names = append(names, e.Name)
	}
	return names
}

// End is one side of a relation. An empty endpoint is to be inferred.
type End struct {
	Charm    Charm
	Endpoint string
}

// Link is what a relation becomes in Coven.
type Link int

// The links, in the order in which an inferred relation prefers them.
const (
	// Unfit means that neither end provides what the other requires.
	Unfit Link = iota
	// Needless means that Coven does the relation's job by itself.
	Needless
	// Kept means that it is Coven's kube-control relation.
	Kept
)

// Relate tells what a relation between two ends becomes in Coven.
func Relate(a, b End) Link { return max(a.serves(b), b.serves(a)) }

func (e End) serves(other End) Link {
	link := Unfit
	for _, p := range e.candidates(catalog.Provides) {
		for _, q := range other.candidates(catalog.Requires) {
			if p.Interface == q.Interface {
				if p.Interface == catalog.KubeControl {
					return Kept
				}
				link = Needless
			}
		}
	}
	return link
}

func (e End) candidates(side catalog.Side) []catalog.Endpoint {
	return slices.DeleteFunc(slices.Clone(e.Charm.endpoints), func(c catalog.Endpoint) bool {
		return c.Side != side || e.Endpoint != "" && e.Endpoint != c.Name
	})
}
