package payload

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/mod/semver"

	"coven/templates/addon"
	"coven/templates/coredns"
	"coven/templates/kubeproxy"
)

// The templates that the payload's kubeadm prints.
const (
	CoreDNSTemplate   = coredns.Template
	KubeProxyTemplate = kubeproxy.Template
)

// Placeholders stand in the templates for what differs between clusters. Each
// is a plain YAML string, so a template parses before it is filled in.
const (
	PlaceholderDNSAddress     = "__DNS_ADDRESS__"
	PlaceholderDNSDomain      = "__DNS_DOMAIN__"
	PlaceholderPodRange       = "__POD_RANGE__"
	PlaceholderAPIServer      = "__API_SERVER__"
	PlaceholderCoreDNSImage   = "__COREDNS_IMAGE__"
	PlaceholderKubeProxyImage = "__KUBE_PROXY_IMAGE__"
)

// The optional parts that are not add-ons.
const (
	// Suite is upstream's end-to-end tests.
	Suite = "e2e"
	// StandIns is the layers of images that the suite can use with no registry.
	StandIns = "e2e-images"
)

// The files of Suite, and the client that it calls.
const (
	SuiteProgram = "bin/e2e.test"
	SuiteRunner  = "bin/ginkgo"
	Kubectl      = "bin/kubectl"
)

// The files of StandIns. Each is an uncompressed layer.
const (
	BaseLayer       = "layers/base.tar"
	AgnhostLayer    = "layers/agnhost.tar"
	NoNewPrivsLayer = "layers/nonewprivs.tar"
	APIServerLayer  = "layers/sample-apiserver.tar"
	EtcdLayer       = "layers/etcd.tar"
)

// HasSuite reports whether the payload has the part Suite.
func (m Manifest) HasSuite() bool { _, has := m.File(SuiteProgram); return has }

// HasStandIns reports whether the payload has the part StandIns.
func (m Manifest) HasStandIns() bool { _, has := m.File(BaseLayer); return has }

// Serves reports whether the payload has all the images and templates of an add-on. One that an older Coven built may not.
func (m Manifest) Serves(a addon.Addon) bool {
	return !slices.ContainsFunc(a.Images, func(name string) bool { return m.Image(name) == "" }) &&
		!slices.ContainsFunc(a.Upstream, func(path string) bool { _, has := m.File(path); return !has })
}

// Lacks is the error for an add-on that is turned on, and that the payload does not serve.
func (m Manifest) Lacks(a addon.Addon) error {
	return fmt.Errorf(`%s turns on %s, which the payload lacks; run "coven payload build --kubernetes %s", `+
		`then "coven upgrade --payload" with the folder that it prints; under Juju, attach this Coven's payload`,
		a.TurnedOnBy(), a.Name, strings.TrimPrefix(semver.MajorMinor(m.Kubernetes), "v"))
}
