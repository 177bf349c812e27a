// Package spec is the versioned description of a cluster: its completion,
// validation and comparison. It does no I/O.
package spec

import (
	"fmt"
	"maps"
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
// them through Application.Settings, or a part of that such as Spec.Cluster.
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

// ImageNames lists the names of the loaded images, newest first.
func (s Spec) ImageNames() (names []string) {
	for _, image := range slices.Backward(s.Images) {
		names = append(names, image.Names...)
	}
	return names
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

// mapApplications returns a copy of s with each application replaced by what f makes of it.
func (s Spec) mapApplications(f func(Application) Application) Spec {
	s.Applications = maps.Clone(s.Applications)
	for name, app := range s.Applications {
		s.Applications[name] = f(app)
	}
	return s
}

// Complete returns a copy of a in which each option that it lacks has the value
// that applications ran with before the option existed.
func (a Application) Complete() Application { return a.fill(catalog.Option.Inherited) }

// fill returns a copy of a that has a value for each option that it lacks, and no named set that is empty.
func (a Application) fill(value func(catalog.Option) string) Application {
	options := Options{}
	for _, o := range catalog.ForRole(a.Role).Options {
		options[o.Name] = value(o)
	}
	maps.Copy(options, a.Options)
	maps.DeleteFunc(options, func(name, value string) bool { return value == "" && catalog.IsNamedSet(name) })
	return Application{Role: a.Role, Options: options}
}

// MasterApp is the name of the application that runs the control plane.
// An invalid spec may have several, and gives the first by name.
func (s Spec) MasterApp() (first string) {
	found := false
	for name, app := range s.Applications {
		if app.Role == catalog.Master && (!found || name < first) {
			first, found = name, true
		}
	}
	return first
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

// WantsCeph reports whether Ceph is related, or set by options.
func (s Spec) WantsCeph() bool {
	return s.CephApp() != "" || len(s.Master().Settings().CephMonitors) > 0
}

// WithDefaults completes a new spec: each option that is not set gets its default.
func (s Spec) WithDefaults() Spec { return s.mapApplications(Application.WithDefaults).Complete() }

// WithDefaults completes a new application: each option that is not set gets its default.
func (a Application) WithDefaults() Application {
	return a.fill(func(o catalog.Option) string { return o.Default })
}

// WithNewDefaults returns a copy of a stored spec in which each option that still has
// the value of an earlier Coven has today's default. Options that cannot change stay.
func (s Spec) WithNewDefaults() Spec {
	s = s.Complete()
	for _, app := range s.Applications {
		for _, o := range catalog.ForRole(app.Role).Options {
			if o.Fixed == "" && app.Options[o.Name] == o.Inherited() {
				app.Options[o.Name] = o.Default
			}
		}
	}
	return s
}
