package catalog

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"coven/test/fuzzing"
)

// FuzzOption gives a value to one option's check.
func FuzzOption(f *testing.F) {
	options := slices.Concat(master.Options, workerRolloutOptions)
	const deep = 3000
	laughs := "a: &a " + strings.Repeat("x ", 5000) + "\nb: [" + strings.Repeat("*a,", 3000) + "]"
	examples := map[string][]string{
		OptAPIArgs:        {`--v=2 audit-log-mode="a b" profiling`, "v=2 \u00a0 profiling", "v=2 \v x"},
		OptKubeletArgs:    {"max-pods=200 --node-ip=10.0.0.1"},
		OptKubeletConfig:  {"{maxPods: 200, authentication: {webhook: {cacheTTL: 2m}}}", strings.Repeat("{a: ", deep) + strings.Repeat("x", 50000) + strings.Repeat("}", deep), laughs},
		OptProxyConfig:    {"kind: KubeProxyConfiguration\nclientConnection: {qps: 5}\nmode: nftables"},
		OptFeatureGates:   {"A=true,B=off C"},
		OptRuntimeConfig:  {"api/all=true"},
		OptAuditPolicy:    {"{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Metadata}]}"},
		OptAuditWebhook:   {"clusters: [{name: a}]"},
		OptExtraFiles:     {"a.yaml: &text |\n  text\nb: *text"},
		OptAddonPatches:   {"kind: Deployment\nname: coredns\nmerge: {spec: {replicas: 3}}\n---\n{kind: Service, name: a, drop: true}"},
		OptRegistries:     {"[{url: 'mirror.example:5000', host: docker.io, username: a, password: b, ca_file: YQ==}]"},
		OptHTTPProxy:      {"http://a:b@proxy.example:3128"},
		OptNoProxy:        {"*.example.com,10.0.0.0/8 [::1]:80"},
		OptSysctl:         {"{net.core.somaxconn: 8192, net.ipv4.conf.eth0/100.rp_filter: 1}"},
		OptAPIEndpoint:    {"k8s.example:443"},
		OptExtraSANs:      {"*.example.com 10.0.0.1"},
		OptCephMonitors:   {"10.0.0.5,fd00::1 mon:6789"},
		OptCRISocket:      {"unix:///run/crio/crio.sock"},
		OptMaxUnavailable: {"25%"},
		OptExtraManifests: {
			oneObject + "...\n---\n{apiVersion: v1, kind: List, items: [{apiVersion: apps/v1, kind: A, metadata: {name: b, namespace: c}}]}",
			strings.Repeat("{apiVersion: v1, kind: List, items: [", deep) + strings.Repeat("]}", deep), laughs,
		},
	}
	for i, o := range options {
		for _, value := range append(examples[o.Name], o.Default) {
			f.Add(uint8(i), value)
		}
	}
	f.Fuzz(func(t *testing.T, index uint8, value string) {
		o := options[int(index)%len(options)]
		var err error
		if fuzzing.Bounded(t, len(value), func() { err = o.Check(value) }); err != nil {
			return
		}
		switch o.Name {
		case OptFeatureGates:
			gates, _ := ParseFeatureGates(value)
			if again, err := ParseFeatureGates(gates.String()); err != nil || !reflect.DeepEqual(again, gates) {
				t.Errorf("%v comes back as %v, %v", gates, again, err)
			}
		case OptAPIEndpoint:
			endpoint, _ := ParseEndpoint(value)
			if again, err := ParseEndpoint(endpoint.String()); value != "" && (err != nil || again != endpoint) {
				t.Errorf("%v comes back as %v, %v", endpoint, again, err)
			}
		case OptSysctl:
			settings, _ := ParseSysctls(value)
			for path := range settings {
				if path[0] == '/' || slices.Contains(strings.Split(path, "/"), "..") {
					t.Errorf("%q is outside /proc/sys", path)
				}
			}
		case OptExtraFiles:
			files, _ := ParseFiles(value)
			for name := range files {
				if name[0] == '.' || strings.Contains(name, "/") {
					t.Errorf("%q is no plain name", name)
				}
			}
		}
	})
}

func TestAliasesMayRepeatWithinALimit(t *testing.T) {
	repeat := func(times int) string {
		return "a: &a " + strings.Repeat("x", 1000) + "\nb: [" + strings.Repeat("*a,", times) + "]"
	}
	if _, err := Documents(repeat(100)); err != nil {
		t.Error(err)
	}
	if _, err := Documents(repeat(200)); !errors.Is(err, errAliases) {
		t.Errorf("got %v", err)
	}
}

// FuzzDocuments holds that nothing is dropped from the end of a stream.
func FuzzDocuments(f *testing.F) {
	f.Add("a: 1\n---\n# nothing\n---\n- b: |\n    text")
	// This line just fills a reader's buffer.
	f.Add("a: " + strings.Repeat("x", 4093))
	f.Fuzz(func(t *testing.T, text string) {
		docs, err := Documents(text)
		if err != nil || strings.HasSuffix(text, "\n") {
			return
		}
		more, err := Documents(text + "\n---\nlast")
		if err != nil || len(more) != len(docs)+1 || slices.ContainsFunc(docs, func(doc json.RawMessage) bool { return !json.Valid(doc) }) {
			t.Errorf("it has %d documents, and with one more %d, %v", len(docs), len(more), err)
		}
	})
}
