package master

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"coven/shared/agent"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/node/kubeadm"
	"coven/shared/spec"
)

func TestEveryActionHasAHandler(t *testing.T) {
	handlers := Role(&agent.Unit{Role: catalog.Master}).Actions
	for _, a := range catalog.ForRole(catalog.Master).Actions {
		// The shared server answers dump for every role.
		if (handlers[a.Name] == nil) != (a.Name == catalog.ActDump) {
			t.Errorf("%s has no handler", a.Name)
		}
		delete(handlers, a.Name)
	}
	for name := range handlers {
		t.Errorf("%s is not in the catalog", name)
	}
}

func TestAChangedFileRestartsOnlyItsReaders(t *testing.T) {
	readers := map[string]string{
		"admin.conf":                       "",
		"controller-manager.conf":          "kube-controller-manager",
		"scheduler.conf":                   "kube-scheduler",
		"pki/apiserver.crt":                "kube-apiserver",
		"pki/apiserver-etcd-client.key":    "kube-apiserver",
		"pki/apiserver-kubelet-client.crt": "kube-apiserver",
		"pki/ca.crt":                       "kube-apiserver kube-controller-manager",
		"pki/ca.key":                       "kube-controller-manager",
		"pki/etcd/ca.crt":                  "etcd kube-apiserver",
		"pki/etcd/peer.crt":                "etcd",
		"pki/etcd/server.key":              "etcd",
		"pki/front-proxy-ca.crt":           "kube-apiserver kube-controller-manager",
		"pki/front-proxy-client.crt":       "kube-apiserver",
		"pki/sa.key":                       "kube-apiserver kube-controller-manager",
		"pki/sa.pub":                       "kube-apiserver",
	}
	digest := func(pod, changed string) string {
		files := kubeadm.Files{}
		for name := range readers {
			if files[name] = []byte(name); name == changed {
				files[name] = []byte("new")
			}
		}
		finished, err := finishPod([]byte("{apiVersion: v1, kind: Pod}"), readBy(pod, files, nil))
		if err != nil {
			t.Fatal(err)
		}
		return digestOf(finished.manifest)
	}
	for file, want := range readers {
		var restarted []string
		for _, pod := range slices.Sorted(maps.Keys(podInputs)) {
			if digest(pod, file) != digest(pod, "") {
				restarted = append(restarted, pod)
			}
		}
		if got := strings.Join(restarted, " "); got != want {
			t.Errorf("%s restarts %q, want %q", file, got, want)
		}
	}
}

func TestDNSNodes(t *testing.T) {
	for _, c := range []struct {
		taints    string
		life      ledger.Removal
		unrelated bool
		want      int
	}{
		{want: 2},
		{taints: "gpu:PreferNoSchedule CriticalAddonsOnly:NoSchedule", want: 2},
		{taints: "gpu:NoSchedule", want: 1},
		{taints: "gpu:NoExecute", want: 1},
		{life: ledger.Leaving, want: 1},
		{unrelated: true, want: 1},
	} {
		l := ledger.Ledger{
			Spec: spec.Spec{Applications: map[string]spec.Application{
				"master": {Role: catalog.Master}, "worker": {Role: catalog.Worker, Options: spec.Options{catalog.OptTaints: c.taints}},
			}},
			Grants: []ledger.Grant{
				{Enrolment: ledger.Enrolment{Unit: "master/0"}, Role: catalog.Master},
				{Enrolment: ledger.Enrolment{Unit: "worker/0"}, Role: catalog.Worker, Removal: c.life},
			},
		}
		if !c.unrelated {
			l.Spec.Relations = []spec.Relation{{Endpoint: catalog.KubeControl, Provider: "master", Requirer: "worker"}}
		}
		if got := dnsNodes(l); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
