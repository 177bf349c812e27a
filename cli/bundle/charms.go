package bundle

import (
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/juju/charm/v12"

	"coven/cli/bundle/charmed"
	"coven/shared/catalog"
	"coven/shared/suggest"
)

// placeholderCharm replaces a charm that is built in or reported as unknown, so that Juju
// still verifies the rest of its application.
const placeholderCharm = "unknown"

// storeURL is the old charm store's cs:~OWNER/SERIES/NAME-REVISION, which older
// overlays of Charmed Kubernetes have.
var storeURL = regexp.MustCompile(`^cs:(?:[^/]+/)*([^/]+?)(?:-\d+)?$`)

// charmName returns the name in a reference to a charm: a name, a URL, or
// the path of a folder or a packed charm.
func charmName(reference string) string {
	if strings.HasPrefix(reference, ".") || strings.HasPrefix(reference, "/") || strings.HasSuffix(reference, ".charm") {
		name, packed := strings.CutSuffix(path.Base(strings.ReplaceAll(reference, `\`, "/")), ".charm")
		if packed {
			name, _, _ = strings.Cut(name, "_")
		}
		return name
	}
	if match := storeURL.FindStringSubmatch(reference); match != nil {
		return match[1]
	}
	if url, err := charm.ParseURL(reference); err == nil && url.Revision < 0 {
		return url.Name
	}
	return reference
}

// FindCharm returns the charm that a reference stands for, as the key charm of a bundle does.
func FindCharm(reference string) (catalog.Charm, error) {
	name := charmName(reference)
	if c, ok := catalog.ByName(name); ok {
		return c, nil
	}
	if c, ok := charmed.ByName(name); ok && !c.BuiltIn() {
		return catalog.Charm{}, fmt.Errorf("%s is a charm of Charmed Kubernetes; use %s", name, catalog.ForRole(c.Role).Name)
	}
	return catalog.Charm{}, fmt.Errorf("there is no charm %q; %s", name, suggest.Hint(name, charmNames()))
}

// jujuCharm presents a charm of the catalog to Juju's verifier.
type jujuCharm struct {
	meta   charm.Meta
	config charm.Config
}

func (c *jujuCharm) Meta() *charm.Meta       { return &c.meta }
func (c *jujuCharm) Config() *charm.Config   { return &c.config }
func (*jujuCharm) Manifest() *charm.Manifest { return &charm.Manifest{} }
func (*jujuCharm) Metrics() *charm.Metrics   { return &charm.Metrics{} }
func (*jujuCharm) Actions() *charm.Actions   { return charm.NewActions() }
func (*jujuCharm) Revision() int             { return 0 }

func jujuCharms() map[string]charm.Charm {
	charms := map[string]charm.Charm{placeholderCharm: &jujuCharm{}}
	for _, c := range catalog.Charms() {
		options := map[string]charm.Option{}
		for _, o := range c.Options {
			options[o.Name] = charm.Option{Type: "string", Description: o.Description, Default: o.Default}
		}
		charms[c.Name] = &jujuCharm{
			meta: charm.Meta{
				Name:     c.Name,
				Summary:  c.Summary,
				Provides: jujuEndpoints(c, catalog.Provides, charm.RoleProvider),
				Requires: jujuEndpoints(c, catalog.Requires, charm.RoleRequirer),
				Peers:    jujuEndpoints(c, catalog.Peer, charm.RolePeer),
			},
			config: charm.Config{Options: options},
		}
	}
	return charms
}

func jujuEndpoints(c catalog.Charm, side catalog.Side, role charm.RelationRole) map[string]charm.Relation {
	endpoints := map[string]charm.Relation{}
	for _, e := range c.Endpoints {
		if e.Side == side {
			endpoints[e.Name] = charm.Relation{Name: e.Name, Role: role, Interface: e.Interface, Scope: charm.ScopeGlobal}
		}
	}
	return endpoints
}

func names[T any](list []T, name func(T) string) []string {
	names := make([]string, len(list))
	for i, item := range list {
		names[i] = name(item)
	}
	return names
}

func charmNames() []string {
	return names(catalog.Charms(), func(c catalog.Charm) string { return c.Name })
}

func optionNames(c catalog.Charm) []string {
	return names(c.Options, func(o catalog.Option) string { return o.Name })
}

func endpointNames(c catalog.Charm) []string {
	return names(c.Endpoints, func(e catalog.Endpoint) string { return e.Name })
}
