//go:build cluster

// Package seams tests the options that hand a part of the cluster to other programs.
package seams

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"coven/shared/payload"
	h "coven/test/harness"
)

const (
	master, worker = "master/0", "worker/0"
	uninitialized  = "node.cloudprovider.kubernetes.io/uninitialized"
	password       = "hunter-7c1f0e9a"
)

// lasting has each object before the namespace or the definition that it needs.
const lasting = `apiVersion: v1
kind: Secret
metadata: {name: credentials, namespace: cloud}
stringData: {password: ` + password + `}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: controller, namespace: cloud}
spec:
  selector: {matchLabels: {app: controller}}
  template:
    metadata: {labels: {app: controller}}
    spec:
      tolerations: [{operator: Exists}]
      containers: [{name: main, image: "` + payload.ToolboxImage + `", imagePullPolicy: Never}]
`

const passing = `---
{apiVersion: cloud.test/v1, kind: Moose, metadata: {name: bull}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: zones}, data: {zone: a}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: cloud}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: herd.cloud.test}
spec:
  group: cloud.test
  scope: Cluster
  names: {kind: Moose, plural: herd}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`

var bundle = fmt.Sprintf(`applications:
  master:
    charm: coven-master
    num_units: 1
    options: {cloud-provider: external, proxy-mode: iptables, extra-manifests: %q}
  worker:
    charm: coven-worker
    num_units: 1
    options: {cri-socket: %s}
  e2e: {charm: coven-e2e, num_units: 1}
relations: [[master, worker], [master, e2e]]
`, lasting+passing, socket)

func TestMain(m *testing.M) { h.Main(m) }

func TestOtherProgramsTakeTheirParts(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", bundle), "--no-wait")
	state := bringRuntime(t, m, worker)
	h.Step(t, "nodes wait for the cloud", m, nodesWaitForTheCloud)
	h.Step(t, "pods run in the other runtime", m, func(t *testing.T, m *h.Model) {
		id := m.Kubectl(t, "get", "pods", "-n", "cloud", "--field-selector", "spec.nodeName="+h.Node(worker), "-o", "jsonpath={.items[0].status.containerStatuses[0].containerID}")
		m.Run(t, "run", worker, "restart")
		h.Contains(t, m.Sh(t, worker, otherCtr+"tasks list | grep RUNNING"), id[len("containerd://"):])
		lacksOwnContainerd(t, m, worker)
		h.Contains(t, m.Fail(t, 1, "config", "worker", "cri-socket="), "cannot change", socket)
	})
	h.Step(t, "iptables carries Services", m, func(t *testing.T, m *h.Model) {
		m.Run(t, "run", "e2e/0", "test")
		h.Must(t, errors.Join(carries(m, master, "iptables"), carries(m, worker, "iptables")))
	})
	h.Step(t, "manifests are kept and pruned", m, manifestsAreKeptAndPruned)
	h.Step(t, "a worker leaves the runtime running", m, func(t *testing.T, m *h.Model) {
		machine := m.Unit(t, worker).Machine
		m.Run(t, "remove-unit", worker, "--no-prompt", "--keep-machine")
		h.Equal(t, "the runtime", m.Sh(t, machine, otherState), state)
		h.Equal(t, "its containers", m.Sh(t, machine, otherCtr+"containers list --quiet"), "")
		h.Equal(t, "the kubelet's files", existing(t, m, machine, "/var/lib/kubelet /etc/kubernetes /run/netns/cni-*"), "")
		h.Equal(t, "Kubernetes' rules", m.Sh(t, machine, "nft list ruleset 2>/dev/null | grep -i kube || true"), "")
	})
	h.Step(t, "the proxy's mode changes", m, func(t *testing.T, m *h.Model) {
		for _, mode := range []string{"nftables", "iptables"} {
			m.Run(t, "config", "master", "proxy-mode="+mode, "--timeout", "2m")
			h.Eventually(t, func() error { return carries(m, master, mode) })
		}
	})
}

// carries wants a node to have rules for the API's Service in one mode, and none in the other.
func carries(m *h.Model, unit, mode string) error {
	var modes []string
	if strings.Contains(m.TrySh(unit, "iptables-nft-save -t nat").Stdout, "-A KUBE-SERVICES -d 10.152.183.1/32") {
		modes = append(modes, "iptables")
	}
	if strings.Contains(m.TrySh(unit, "nft list table ip kube-proxy").Stdout, "10.152.183.1 ") {
		modes = append(modes, "nftables")
	}
	return h.Is("the rules on "+unit, strings.Join(modes, " "), mode)
}

func get(m *h.Model, args ...string) string {
	return m.Try(nil, append([]string{"kubectl", "get"}, args...)...).Output()
}

func nodesWaitForTheCloud(t *testing.T, m *h.Model) {
	units := []string{master, worker}
	for _, unit := range units {
		m.AwaitMessage(t, unit, "waiting for a cloud controller manager to initialize node "+h.Node(unit))
	}
	h.Eventually(t, func() error {
		return h.Is("the controller's ready pods", get(m, "-n", "cloud", "daemonset/controller", "-o", "jsonpath={.status.numberReady}"), "2")
	})
	h.Contains(t, m.Sh(t, master, "pgrep -a kube-controller"), "--cloud-provider=external")
	h.Throughout(t, 3*time.Second, func() error {
		return h.Is("the nodes with the taint", strings.Count(get(m, "nodes", "-o", "jsonpath={.items[*].spec.taints[*].key}"), uninitialized), 2)
	})
	// This is a cloud controller's part.
	for _, unit := range units {
		m.Kubectl(t, "patch", "node", h.Node(unit), "-p", `{"spec": {"providerID": "test://`+unit+`"}}`)
		m.Kubectl(t, "taint", "node", h.Node(unit), uninitialized+"-")
	}
	m.Settle(t)
}

func manifestsAreKeptAndPruned(t *testing.T, m *h.Model) {
	option := func(text string, flags ...string) []string {
		return append([]string{"config", "master", "extra-manifests=@" + h.File(t, "manifests.yaml", text)}, flags...)
	}
	m.Kubectl(t, "get", "herd/bull")
	m.Kubectl(t, "patch", "configmap/zones", "-p", `{"data": {"zone": "b", "theirs": "c"}}`)
	h.Eventually(t, func() error {
		return h.Is("the edited object", get(m, "configmap/zones", "-o", "jsonpath={.data}"), `{"theirs":"c","zone":"a"}`)
	})

	said := m.Try(nil, option(lasting+"---\nkind: Secret\n")...).Output()
	h.Contains(t, said, "line 17", "apiVersion is missing")
	said += m.Fail(t, 1, option("{apiVersion: v1, kind: ConfigMap, metadata: {name: coredns, namespace: kube-system}}", "--no-prompt")...)
	h.Contains(t, said, "one of Coven's own objects")

	// An object that the API refuses holds up all pruning.
	m.Run(t, option(lasting+"---\n{apiVersion: v1, kind: Service, metadata: {name: bad}, spec: {type: "+password+"}}", "--no-wait", "--no-prompt")...)
	m.AwaitMessage(t, master, "cannot apply Service bad", "spec.type")
	m.Kubectl(t, "get", "herd/bull", "configmap/zones")
	said += m.Run(t, "status")
	m.Run(t, option(lasting+passing, "--no-wait", "--no-prompt")...)

	said += m.Try(nil, option(lasting, "--dry-run")...).Output()
	h.Contains(t, said, "delete Moose bull", "delete ConfigMap zones", "Namespace cloud stays")
	m.Run(t, option(lasting, "--timeout", "1m", "--no-prompt")...)
	h.Contains(t, get(m, "herd/bull", "configmap/zones"), `"bull" not found`, `"zones" not found`)
	h.Equal(t, "the deletions of what stays", m.Kubectl(t, "get", "-n", "cloud", "namespace/cloud", "crd/herd.cloud.test", "secret/credentials", "-o", "jsonpath={.items[*].metadata.deletionTimestamp}"), "")

	said += m.Run(t, "config", "master") + m.Sh(t, master, "journalctl -u coven-master")
	h.Equal(t, "whether the password shows", strings.Contains(said, password), false)
}
