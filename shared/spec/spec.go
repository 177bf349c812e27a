// Package spec is the versioned description of a cluster: its completion,
// validation and comparison. It does no I/O.
package spec

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"coven/shared/catalog"
	"coven/shared/format"
)

// APIVersion names the format of a stored spec.
const APIVersion = format.Version

// Spec is all the configuration of a cluster. A stored spec is complete: it
// holds a value for every option.
type Spec struct {
	APIVersion string `json:"apiVersion"`
	Revision   uint64 `json:"revision"`
	// Payload is the ID of the programs and images that the nodes run.
	Payload      string                 `json:"payload"`
	Applications map[string]Application `json:"applications"`
	Relations    []Relation             `json:"relations,omitempty"`
	// Images are the archives that every node loads, oldest first.
	Images []Image `json:"images,omitempty"`
}

// Application is a set of units with one role and the same options.
type Application struct {
	Role    catalog.Role `json:"role"`
	Options Options      `json:"options,omitempty"`
}

// Options holds option values by name, as the operator wrote them. Code reads
// them through Cluster and Pool.
type Options map[string]string

// Relation joins two applications at an endpoint that both call by one name.
type Relation struct {
	Endpoint string `json:"endpoint"`
	Provider string `json:"provider"`
	Requirer string `json:"requirer"`
}

func (r Relation) String() string {
	return fmt.Sprintf("%s:%s %s:%s", r.Provider, r.Endpoint, r.Requirer, r.Endpoint)
}

// Image is an image archive that the operator loaded.
type Image struct {
	SHA256 string   `json:"sha256"`
	Names  []string `json:"names"`
}

// Complete migrates a stored spec: it returns a copy with a value for every
// option, and with its relations in order. A new spec needs WithDefaults instead.
func (s Spec) Complete() Spec {
	s.APIVersion = APIVersion
	apps := make(map[string]Application, len(s.Applications))
	for name, app := range s.Applications {
		apps[name] = app.Complete()
	}
	s.Applications = apps
	s.Relations = slices.Compact(slices.SortedFunc(slices.Values(s.Relations), func(a, b Relation) int {
		return strings.Compare(a.String(), b.String())
	}))
	s.Images = slices.Clone(s.Images)
	return s
}

// Complete returns a copy of a in which each option that it lacks has the value
// that applications ran with before the option existed.
func (a Application) Complete() Application {
	options := Options{}
	for _, o := range catalog.ForRole(a.Role).Options {
		options[o.Name] = o.Inherited()
	}
	maps.Copy(options, a.Options)
	return Application{Role: a.Role, Options: options}
}

// MasterApp is the name of the application that runs the control plane.
func (s Spec) MasterApp() string {
	for _, name := range slices.Sorted(maps.Keys(s.Applications)) {
		if s.Applications[name].Role == catalog.Master {
			return name
		}
	}
	return ""
}

// Controlled reports whether the application is the control plane or has a
// kube-control relation to it.
func (s Spec) Controlled(app string) bool {
	master := s.MasterApp()
	return app == master ||
		slices.Contains(s.Relations, Relation{Endpoint: catalog.KubeControl, Provider: master, Requirer: app})
}

// CephApp is the name of the application that is related to the masters as
// their Ceph, or "".
func (s Spec) CephApp() string {
	for _, r := range s.Relations {
		if r.Endpoint == catalog.CephClient {
			return r.Provider
		}
	}
	return ""
}

// Ceph is the masters' Ceph options.
type Ceph struct {
	Monitors         []string
	User             string
	Key              SecretRef
	Pool, FileSystem string
}

// Ceph reads them from a valid spec.
func (s Spec) Ceph() Ceph {
	option := s.options(s.MasterApp())
	c := Ceph{
		User: option(catalog.OptCephUser), Key: SecretRef(option(catalog.OptCephKey)),
		Pool: option(catalog.OptCephPool), FileSystem: option(catalog.OptCephFileSystem),
	}
	c.Monitors, _ = catalog.ParseMonitors(option(catalog.OptCephMonitors))
	return c
}

// WantsCeph reports whether Ceph is related, or set by options.
func (s Spec) WantsCeph() bool { return s.CephApp() != "" || len(s.Ceph().Monitors) > 0 }

// Cluster is the settings that hold for the whole cluster.
type Cluster struct {
	PodRange     netip.Prefix
	ServiceRange netip.Prefix
	DNSDomain    string
	Backend      catalog.Backend
	APIEndpoint  catalog.HostPort
	ExtraSANs    []string
}

// Cluster reads the cluster's settings from a valid spec.
func (s Spec) Cluster() Cluster {
	option := s.options(s.MasterApp())
	c := Cluster{DNSDomain: option(catalog.OptDNSDomain), Backend: catalog.Backend(option(catalog.OptCNIBackend))}
	c.PodRange, _ = catalog.ParsePodRange(option(catalog.OptPodCIDR))
	c.ServiceRange, _ = catalog.ParseServiceRange(option(catalog.OptServiceCIDR))
	c.APIEndpoint, _ = catalog.ParseEndpoint(option(catalog.OptAPIEndpoint))
	c.ExtraSANs, _ = catalog.ParseSANs(option(catalog.OptExtraSANs))
	return c
}

// DNSAddress is the address of the cluster's DNS Service, which is where
// kubeadm puts it too.
func (c Cluster) DNSAddress() netip.Addr {
	addr := c.ServiceRange.Addr()
	for range 10 {
		addr = addr.Next()
	}
	return addr
}

// Pool is the settings that the nodes of one application share.
type Pool struct {
	Labels map[string]string
	Taints []catalog.Taint
}

// Pool reads an application's node settings from a valid spec.
func (s Spec) Pool(app string) Pool {
	option := s.options(app)
	var p Pool
	p.Labels, _ = catalog.ParseLabels(option(catalog.OptLabels))
	p.Taints, _ = catalog.ParseTaints(option(catalog.OptTaints))
	return p
}

// options looks values up, also one that an older spec lacks.
func (s Spec) options(name string) func(string) string {
	app := s.Applications[name]
	return func(option string) string {
		if value, ok := app.Options[option]; ok {
			return value
		}
		o, _ := catalog.ForRole(app.Role).Option(option)
		return o.Inherited()
	}
}
