//go:build cluster

package extras

import (
	"encoding/base64"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"k8s.io/client-go/util/cert"

	"coven/shared/image"
	"coven/shared/payload"
	"coven/shared/payload/build"
	h "coven/test/harness"
)

func TestSetsAndRuntimes(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", fmt.Sprintf(`applications:
  master:
    charm: coven-master
    num_units: 1
    options:
      register-with-taints: ""
      extra-manifests: %q
      extra-manifests.first: include-file://%s
  worker: {charm: coven-worker, num_units: 1}
  e2e: {charm: coven-e2e, num_units: 1, to: [master/0]}
relations: [[master, worker], [master, e2e]]
`, configMap("unnamed", ""), h.File(t, "first.yaml", configMap("stays", "a: b")+configMap("moves", "")))), h.OnlyAddons(t))
	part(t, "a pod runs under a second runtime", m, runsAPodUnderCrun)
	part(t, "a webhook starts late, and refuses", m, waitsForAWebhook)
	part(t, "a webhook cannot stop its own rollback", m, rollsBackAWebhook)
	part(t, "sets change one at a time", m, changesSets)
	part(t, "a new master copies a large set", m, func(t *testing.T, m *h.Model) {
		m.Run(t, config(set(t, "long", configMap("long", "")+strings.Repeat("# a long comment\n", 1<<20)))...)
		m.Run(t, "add-unit", "master")
		const large = "find /var/lib/coven/master/vault -size +16M -exec sha256sum {} +"
		h.Contains(t, m.Sh(t, "master/1", large), ".json", m.Sh(t, master, large))
	})
}

func changesSets(t *testing.T, m *h.Model) {
	identity := func(name string) string {
		return m.Kubectl(t, "get", "configmap", name, "-o", "jsonpath={.metadata.uid} {.metadata.resourceVersion}")
	}
	before := identity("unnamed") + identity("stays") + identity("moves")
	h.Contains(t, m.Fail(t, 1, config(set(t, "second", configMap("moves", "")))...), "ConfigMap moves is in extra-manifests.first too")
	m.Run(t, config(set(t, "first", configMap("stays", "a: b")), set(t, "second", configMap("moves", "")+configMap("goes", "")))...)
	h.Equal(t, "the objects after a move", identity("unnamed")+identity("stays")+identity("moves"), before)

	m.Run(t, config("--no-wait", set(t, "broken", "{apiVersion: v1, kind: Service, metadata: {name: bad}, spec: {type: Wrong}}"))...)
	m.AwaitMessage(t, master, "option extra-manifests.broken", "spec.type")
	m.Run(t, config("--no-wait", "--no-prompt", set(t, "second", configMap("moves", "")+configMap("comes", "")))...)
	awaitOutput(t, m, `"goes" not found`, "configmap/goes")
	m.Kubectl(t, "get", "configmap/comes")

	reset := config("--reset", "extra-manifests.second,extra-manifests.broken")
	h.Contains(t, m.Fail(t, 1, reset...), "delete ConfigMap moves", "delete ConfigMap comes")
	m.Run(t, append(reset, "--no-prompt")...)
	h.Contains(t, get(m, "configmap/moves", "configmap/comes"), `"moves" not found`, `"comes" not found`)
	h.Contains(t, get(m, "-n", "kube-system", "configmap/coven-extra-manifests.second"), "not found")

	m.Kubectl(t, "patch", "configmap/stays", "-p", `{"data": {"a": "edited", "theirs": "c"}}`)
	awaitOutput(t, m, `{"a":"b","theirs":"c"}`, "configmap/stays", "-o", "jsonpath={.data}")
}

const agnhost = "example.com/agnhost:v1"

// webhook is a set with upstream's test webhook, which checks the ConfigMaps that have the label "checked".
const webhook = `
{apiVersion: v1, kind: Secret, metadata: {name: hook}, data: {crt: %[1]s, key: %[2]s}}
---
{apiVersion: v1, kind: Service, metadata: {name: hook}, spec: {selector: {app: hook}, ports: [{port: 443}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: hook}
spec:
  selector: {matchLabels: {app: hook}}
  template:
    metadata: {labels: {app: hook}}
    spec:
      volumes: [{name: tls, secret: {secretName: hook}}]
      containers:
      - name: hook
        image: ` + agnhost + `
        imagePullPolicy: Never
        command: [/agnhost, webhook, --tls-cert-file=/tls/crt, --tls-private-key-file=/tls/key]
        volumeMounts: [{name: tls, mountPath: /tls}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: hook}
webhooks:
- name: hook.example.com
  sideEffects: None
  admissionReviewVersions: [v1]
  objectSelector: {matchLabels: {checked: "yes"}}
  clientConfig: {caBundle: %[1]s, service: {namespace: default, name: hook, path: /configmaps}}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}]
`

func waitsForAWebhook(t *testing.T, m *h.Model) {
	checked := func(value string) string {
		return "{apiVersion: v1, kind: ConfigMap, metadata: {name: checked, labels: {checked: 'yes'}}, data: {webhook-e2e-test: " + value + "}}"
	}
	certificate, key, err := cert.GenerateSelfSignedCertKey("hook.default.svc", nil, nil)
	h.Must(t, err)
	m.Run(t, config(set(t, "hook", fmt.Sprintf(webhook, base64.StdEncoding.EncodeToString(certificate), base64.StdEncoding.EncodeToString(key))))...)
	// The webhook's image is not there yet, and nor is the definition of the second object.
	m.Run(t, config("--no-wait", set(t, "checked", checked("fine")), set(t, "mouse", "{apiVersion: example.com/v1, kind: Mouse, metadata: {name: one}}"))...)
	m.AwaitMessage(t, master, `waiting for webhook "hook.example.com" to start`, "waiting for the CustomResourceDefinition of Mouse")
	h.Equal(t, "the master's state", m.Unit(t, master).Workload.Current, "waiting")
	t.Log(m.Unit(t, master).Workload.Message)

	m.Run(t, config("--no-wait", set(t, "mice", `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: mice.example.com},
 spec: {group: example.com, scope: Cluster, names: {kind: Mouse, plural: mice}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`))...)
	m.Run(t, "load-image", agnhostArchive(t))
	m.Settle(t)
	m.Kubectl(t, "get", "configmap/checked", "mice/one")

	said := m.Fail(t, 1, config(set(t, "checked", checked("webhook-disallow")))...)
	h.Contains(t, said, "option extra-manifests.checked", `webhook "hook.example.com" refuses it: the configmap contains unwanted key and value`)
	m.AwaitCondition(t, master, "manifests-denied")
	m.Run(t, "rollback", "--no-prompt")
}

func agnhostArchive(t *testing.T) string {
	p := h.Built(t, build.Variant{With: []string{payload.Suite, payload.StandIns}})
	f, _ := p.File(payload.AgnhostLayer)
	img, err := image.Assemble(v1.ConfigFile{Architecture: p.Arch}, image.FileLayer(p.Path(f.Path), f.SHA256, f.Size))
	h.Must(t, err)
	path := filepath.Join(t.TempDir(), "agnhost.tar")
	h.Must(t, tarball.WriteToFile(path, name.MustParseReference(agnhost), img))
	return path
}

func rollsBackAWebhook(t *testing.T, m *h.Model) {
	m.Run(t, config(set(t, "closed", `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: closed},
 webhooks: [{name: closed.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: default, name: nobody}},
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}]}]}`))...)
	m.Kubectl(t, "delete", "configmap/unnamed")
	m.AwaitMessage(t, master, "closed.example.com")
	m.Run(t, "rollback", "--no-prompt")
	h.Equal(t, "whether the webhook stays", strings.Contains(get(m, "validatingwebhookconfigurations", "-o", "name"), "closed"), false)
	m.Kubectl(t, "get", "configmap/unnamed")
}
