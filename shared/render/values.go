package render

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"coven/shared/catalog"
	"coven/shared/payload"
	"coven/shared/spec"
	"coven/templates/addon"
)

// Values is what the add-ons need to know about a cluster.
type Values struct {
	// DNSAddress6 is zero unless the cluster is dual stack.
	DNSAddress, DNSAddress6 netip.Addr
	DNSDomain               string
	PodRanges               catalog.Ranges
	// PodBridge is the link that pods are attached to, or "" if the pod network is not Coven's.
	PodBridge string
	// APIServer is the URL at which kube-proxy reaches the API on every node.
	APIServer string
	// CA is the certificate of the cluster's authority, in PEM.
	CA string
	// SharedKernel says that machines are containers, whose kube-proxy must leave
	// the host's conntrack table alone.
	SharedKernel bool
	// OneNode says that at most one node can run an add-on's replicas.
	OneNode bool
	Options spec.Addons
}

// holds reports whether the condition of a patch is met.
func (v Values) holds(when addon.Condition) bool {
	return (when != addon.WhenSharedKernel || v.SharedKernel) && (when != addon.WhenOneNode || v.OneNode) && !v.Options.RulesOut(when)
}

func (v Values) validate() error {
	if !v.DNSAddress.IsValid() {
		return errors.New("the DNS address is not set")
	}
	if len(v.PodRanges) == 0 {
		return errors.New("the pod range is not set")
	}
	// The domain goes into the Corefile, which has no quoting to rely on.
	if len(validation.IsDNS1123Subdomain(v.DNSDomain)) > 0 {
		return fmt.Errorf("%q is not a DNS domain such as cluster.local", v.DNSDomain)
	}
	if u, err := url.Parse(v.APIServer); err != nil || u.Scheme != "https" || u.Host == "" {
		return fmt.Errorf("the API server %q is not an https URL", v.APIServer)
	}
	return nil
}

var placeholderPattern = regexp.MustCompile(`__[A-Z]+(_[A-Z]+)*__`)

// filler maps placeholders to values. It fills strings after parsing, so that no
// value can change a document's structure or turn into a number.
type filler map[string]string

func newFiller(v Values) (filler, error) {
	return filler{
		payload.PlaceholderDNSAddress: v.DNSAddress.String(),
		payload.PlaceholderDNSDomain:  v.DNSDomain,
		payload.PlaceholderPodRange:   v.PodRanges.Primary().String(),
		payload.PlaceholderAPIServer:  v.APIServer,
		"__CLUSTER_CA__":              base64.StdEncoding.EncodeToString([]byte(v.CA)),
	}, v.validate()
}

func (f filler) fillObject(object *unstructured.Unstructured) error {
	if _, err := f.fill(object.Object); err != nil {
		return fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
	}
	return nil
}

// fill changes mappings and lists in place, and returns the node's new value.
func (f filler) fill(node any) (filled any, err error) {
	switch node := node.(type) {
	case string:
		return f.fillText(node)
	case tree:
		for key, value := range node {
			if filled, err = f.fill(value); err != nil {
				return nil, err
			}
			node[key] = filled
		}
	case []any:
		for i, item := range node {
			if node[i], err = f.fill(item); err != nil {
				return nil, err
			}
		}
	}
	return node, nil
}

func (f filler) fillText(text string) (string, error) {
	if !placeholderPattern.MatchString(text) {
		return text, nil
	}
	if doc, ok := embedded(text); ok {
		if _, err := f.fill(doc); err != nil {
			return "", err
		}
		data, err := yaml.Marshal(doc)
		return string(data), err
	}
	var unknown []string
	text = placeholderPattern.ReplaceAllStringFunc(text, func(placeholder string) string {
		if f[placeholder] == "" {
			unknown = append(unknown, placeholder)
		}
		return f[placeholder]
	})
	if len(unknown) > 0 {
		return "", fmt.Errorf("there is no value for %s; use the Coven that built the payload", strings.Join(unknown, ", "))
	}
	return text, nil
}
