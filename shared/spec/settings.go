package spec

import (
	"net/netip"
	"time"

	"coven/shared/catalog"
	"coven/templates/addon"
)

// This file hands each component the part of the parsed settings that it needs.
// The maps and slices in the results are shared, so callers must not change them.

// Cluster is the cluster's network and names.
type Cluster struct {
	PodRanges     catalog.Ranges
	ServiceRanges catalog.Ranges
	// NodeMaskSize is the prefix length of a node's IPv4 subnet.
	NodeMaskSize  int
	DNSDomain     string
	Backend       catalog.Backend
	APIEndpoint   catalog.HostPort
	NetworkPolicy bool
	ExtraSANs     []string
	// APIVIP is the address that the masters hold in turn. It is zero if there is none.
	APIVIP netip.Addr
}

// Cluster returns the cluster's network and names.
func (s Spec) Cluster() Cluster {
	v := s.Master().Settings()
	return Cluster{v.PodRanges, v.ServiceRanges, v.NodeMaskSize, v.DNSDomain, v.Backend, v.APIEndpoint, v.NetworkPolicy, v.ExtraSANs, v.APIVIP}
}

// DualStack reports whether pods and Services have IPv6 addresses too.
func (c Cluster) DualStack() bool { return len(c.PodRanges.IPv6()) > 0 }

// EnforcesPolicies reports whether it is Coven's job to enforce NetworkPolicies.
func (c Cluster) EnforcesPolicies() bool { return c.NetworkPolicy && c.Backend != catalog.NoBackend }

// DNSAddress is the address of the cluster's DNS Service, which is where
// kubeadm puts it too.
func (c Cluster) DNSAddress() netip.Addr { return tenth(c.ServiceRanges.First()) }

// DNSAddress6 is the DNS Service's IPv6 address, or the zero Addr if it has none.
func (c Cluster) DNSAddress6() netip.Addr { return tenth(c.ServiceRanges.IPv6().First()) }

func tenth(p netip.Prefix) netip.Addr {
	addr := p.Addr()
	for range 10 {
		addr = addr.Next()
	}
	return addr
}

// Pool is the labels and taints of one application's nodes.
type Pool struct {
	Labels map[string]string
	Taints []catalog.Taint
}

// Pool returns the labels and taints of an application's nodes.
func (s Spec) Pool(app string) Pool {
	v := s.Applications[app].Settings()
	return Pool{v.Labels, v.Taints}
}

// Kubelet is the options of one application's kubelets.
type Kubelet struct {
	Flags          []catalog.Flag
	Config         catalog.Mapping
	FeatureGates   catalog.Switches
	CRISocket      string
	ExternalCloud  bool
	Profile        catalog.Profile
	RefusesRemoved bool
}

// Kubelet joins an application's own options with those of the cluster that reach its kubelets.
func (s Spec) Kubelet(app string) Kubelet {
	v, cluster := s.Applications[app].Settings(), s.Master().Settings()
	return Kubelet{v.KubeletArgs, v.KubeletConfig, cluster.FeatureGates, v.CRISocket, cluster.ExternalCloud, cluster.Profile, s.RefusesRemoved()}
}

// Addons is the options of the add-ons.
type Addons struct {
	ProxyFlags   []catalog.Flag
	ProxyConfig  catalog.Mapping
	FeatureGates catalog.Switches
	Patches      []addon.Patch
	ProxyMode    catalog.ProxyMode
	HostNft      bool
	Declared     catalog.AddonSettings
	Profile      catalog.Profile
	// Ceph and ExternalCloud are the facts that an add-on may depend on.
	Ceph, ExternalCloud bool
}

// Addons returns the options of the add-ons.
func (s Spec) Addons() Addons {
	v := s.Master().Settings()
	return Addons{v.ProxyArgs, v.ProxyConfig, v.FeatureGates, v.AddonPatches, v.ProxyMode, v.HostNft, v.Addons, v.Profile, s.WantsCeph(), v.ExternalCloud}
}

// TurnedOn reports whether the add-on's own options ask for it.
func (o Addons) TurnedOn(a addon.Addon) bool {
	for _, option := range a.Options {
		if _, set := o.Declared.Changes[option.Name]; option.Enables && !set {
			return false
		}
	}
	return a.Switch == nil || o.Declared.On[a.Name]
}

// Runs reports whether the add-on is turned on, and its condition holds.
func (o Addons) Runs(a addon.Addon) bool { return o.TurnedOn(a) && !o.RulesOut(a.When) }

// RulesOut reports whether a condition is about Ceph or the cloud, and does not hold.
func (o Addons) RulesOut(when addon.Condition) bool {
	return when == addon.WhenCeph && !o.Ceph || when == addon.WhenNoCeph && o.Ceph || when == addon.WhenNoExternalCloud && o.ExternalCloud
}

// Pulls is the options that say how every node pulls images.
type Pulls struct {
	Registries, HTTPProxy, HTTPSProxy SecretRef
	NoProxy                           []string
}

// Pulls returns how every node pulls images.
func (s Spec) Pulls() Pulls {
	m := s.Master()
	return Pulls{m.secret(catalog.OptRegistries), m.secret(catalog.OptHTTPProxy), m.secret(catalog.OptHTTPSProxy), m.Settings().NoProxy}
}

// Ceph is the masters' Ceph options. The ledger stores a digest of it, so its fields must stay as they are.
type Ceph struct {
	Monitors         []string
	User             string
	Key              SecretRef
	Pool, FileSystem string
}

// Ceph returns the masters' Ceph options.
func (s Spec) Ceph() Ceph {
	m := s.Master()
	v := m.Settings()
	return Ceph{v.CephMonitors, v.CephUser, m.secret(catalog.OptCephKey), v.CephPool, v.CephFileSystem}
}

// Snapshots is the schedule of each master's snapshots of etcd.
type Snapshots struct {
	// Interval is zero if none are taken.
	Interval time.Duration
	Count    int
}

// Snapshots returns the schedule of snapshots.
func (s Spec) Snapshots() Snapshots {
	v := s.Master().Settings()
	return Snapshots{v.SnapshotInterval, v.SnapshotCount}
}

// Sysctls is an application's kernel settings, by their paths under /proc/sys.
func (s Spec) Sysctls(app string) map[string]string { return s.Applications[app].Settings().Sysctls }

// CRISocket is the path of the runtime that an application's machines bring; ""
// if Coven runs containerd there.
func (s Spec) CRISocket(app string) string { return s.Applications[app].Settings().CRISocket }

// MaxUnavailable is how many of an application's units a rollout changes at once.
// Masters lack the option, and get 1.
func (s Spec) MaxUnavailable(app string, units int) int {
	return s.Applications[app].Settings().MaxUnavailable.Of(units)
}

// DrainTimeout is how long a rollout may drain one of an application's nodes.
func (s Spec) DrainTimeout(app string) time.Duration {
	return s.Applications[app].Settings().DrainTimeout
}

// CertificateLife is how long the certificates of the cluster's components last.
func (s Spec) CertificateLife() time.Duration { return s.Master().Settings().CertificateLife }

// MetricsReaders names those who may scrape Kubernetes' own components.
func (s Spec) MetricsReaders() []string { return s.Master().Settings().MetricsReaders }

// HoldsChanges reports whether options from Juju wait for the apply action.
func (s Spec) HoldsChanges() bool { return s.Master().Settings().HoldChanges }

// ExternalCloud reports whether a cloud controller manager initializes the nodes.
func (s Spec) ExternalCloud() bool { return s.Master().Settings().ExternalCloud }

// AllowsPublicAddresses reports whether a new node may have a public address.
func (s Spec) AllowsPublicAddresses() bool { return s.Master().Settings().AllowPublicAddresses }
