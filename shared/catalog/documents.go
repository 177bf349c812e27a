package catalog

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	proxyconfig "k8s.io/kube-proxy/config/v1alpha1"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"coven/shared/text"
)

// Documents splits a YAML stream, and returns each document as JSON. It leaves
// out those that hold only comments.
func Documents(s string) ([]json.RawMessage, error) {
	s = text.JSONAsYAML(text.Decode(s))
	var docs []json.RawMessage
	// The reader drops a last line that has no end and just fills its buffer.
	if s != "" && !strings.HasSuffix(s, "\n") {
		s += "\n"
	}
	reader := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(s)))
	for {
		doc, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return docs, nil
		}
		if aliasesTooLarge(string(doc)) {
			return nil, errAliases
		}
		if err == nil {
			doc, err = yaml.YAMLToJSONStrict(doc)
		}
		if err != nil {
			return nil, fmt.Errorf("it is not valid YAML: %s", strings.Join(strings.Fields(strings.TrimPrefix(err.Error(), "yaml: ")), " "))
		}
		if string(doc) != "null" {
			docs = append(docs, doc)
		}
	}
}

// Mapping is a YAML mapping, with each value as JSON.
type Mapping map[string]json.RawMessage

// parseMapping returns nil for a text with no document.
func parseMapping(s, example string) (m Mapping, err error) {
	docs, err := Documents(s)
	switch {
	case err != nil || len(docs) == 0:
		return nil, err
	case len(docs) > 1:
		return nil, errors.New("it holds several YAML documents; give one")
	case json.Unmarshal(docs[0], &m) != nil:
		return nil, fmt.Errorf("it is not a YAML mapping; write the like of %s", example)
	}
	return m, nil
}

// text is a value as YAML would show it.
func (m Mapping) text(key string) string {
	var s string
	if json.Unmarshal(m[key], &s) != nil {
		return string(m[key])
	}
	return s
}

// JSON is the whole mapping.
func (m Mapping) JSON() json.RawMessage {
	// Its values were parsed as JSON, so they can be written.
	data, _ := json.Marshal(m)
	return data
}

// DecodeStrictly refuses the fields that into lacks.
func DecodeStrictly(data []byte, into any) error {
	unknown, err := strictjson.UnmarshalStrict(data, into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s cannot be a YAML %s; its type is %s", cmp.Or(mismatch.Field, "it"), mismatch.Value, mismatch.Type)
	}
	if err == nil && len(unknown) > 0 {
		return fmt.Errorf("%w; check its spelling, capitals and indentation", unknown[0])
	}
	return err
}

// ParseKubeletConfig reads the kubelet-extra-config option.
func ParseKubeletConfig(s string) (Mapping, error) {
	return parseConfig(s, "{maxPods: 200}", "KubeletConfiguration", &kubeletconfig.KubeletConfiguration{}, restrictedKubeletFields)
}

// ParseProxyConfig reads the proxy-extra-config option.
func ParseProxyConfig(s string) (Mapping, error) {
	return parseConfig(s, "{conntrack: {min: 262144}}", "KubeProxyConfiguration", &proxyconfig.KubeProxyConfiguration{}, restrictedProxyFields)
}

// parseConfig checks a mapping against upstream's type, because the programs
// themselves ignore a field that they do not know.
func parseConfig(s, example, kind string, upstream any, restrictions []restriction) (Mapping, error) {
	m, err := parseMapping(s, example)
	if err != nil {
		return nil, err
	}
	if given := m.text("kind"); given != "" && given != kind {
		return nil, fmt.Errorf("its kind is %s; give the fields of a %s", given, kind)
	}
	delete(m, "kind")
	delete(m, "apiVersion")
	if err := cmp.Or(m.checkRestrictions("", restrictions), DecodeStrictly(m.JSON(), upstream)); err != nil {
		return nil, err
	}
	return m, nil
}

func (m Mapping) checkRestrictions(prefix string, restrictions []restriction) error {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		name, restrictsPart := prefix+key, false
		under := func(pattern string) bool { return strings.HasPrefix(pattern, name+".") }
		for _, c := range restrictions {
			restrictsPart = restrictsPart || slices.ContainsFunc(c.names, under)
			// A null deletes all that is under it.
			deletes := string(m[key]) == "null" && slices.ContainsFunc(c.names, under)
			if deletes || c.covers(name) && (c.allows == nil || !c.allows(m.text(key))) {
				return fmt.Errorf("cannot take %s: %s", name, c.why)
			}
		}
		var inner Mapping
		if restrictsPart && json.Unmarshal(m[key], &inner) == nil {
			if err := inner.checkRestrictions(name+".", restrictions); err != nil {
				return err
			}
		}
	}
	return nil
}

// parseAuditPolicy returns the policy as JSON, or "" if there is none.
func parseAuditPolicy(s string) (string, error) {
	const example = "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Metadata}]}"
	m, err := parseMapping(s, example)
	if err != nil || trimmed(s) == "" {
		return "", err
	}
	var policy string
	if m != nil {
		policy = string(m.JSON())
	}
	var rules []Mapping
	if m.text("apiVersion") != "audit.k8s.io/v1" || m.text("kind") != "Policy" || json.Unmarshal(m["rules"], &rules) != nil || len(rules) == 0 {
		return policy, errors.New("it is not an audit policy with rules; write the like of " + example)
	}
	for i, rule := range rules {
		if !oneOf("None", "Metadata", "Request", "RequestResponse")(rule.text("level")) {
			return policy, fmt.Errorf("rule %d has the level %q; give None, Metadata, Request or RequestResponse", i+1, rule.text("level"))
		}
	}
	return policy, nil
}

// parseKubeconfig's error never quotes the value, which is a secret.
func parseKubeconfig(s string) (Mapping, error) {
	m, err := parseMapping(s, "")
	if err != nil || s != "" && m["clusters"] == nil {
		return nil, errors.New("it is not a kubeconfig; give one YAML document with the webhook under clusters")
	}
	return m, nil
}
