package controlplane

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"coven/master-agent/internal/authority"
	"coven/shared/catalog"
	"coven/shared/node/kubeadm"
	"coven/shared/payload"
	"coven/shared/spec"
)

// podsWith renders options, and describes each pod: its flags, mounts and files.
func podsWith(t *testing.T, options spec.Options) map[string]string {
	t.Helper()
	s, secrets := spec.Spec{Applications: map[string]spec.Application{"master": {Role: catalog.Master, Options: options}}}.Seal()
	cfg := kubeadm.New("m", s.Cluster(), payload.Manifest{}, "master-0", netip.MustParseAddr("192.0.2.1"))
	plane, err := renderControlPlane(cfg, s, secrets, &authority.Authority{Encryption: []authority.EncryptionKey{{Name: "coven", Secret: []byte("key")}}})
	if err != nil {
		t.Fatal(err)
	}
	c := plane.config.Cluster
	if uploaded, err := json.Marshal(c); err != nil || strings.Contains(string(uploaded), "SECRET") {
		t.Errorf("kubeadm's configuration is %s, %v", uploaded, err)
	}
	pods := map[string]string{}
	for name, component := range map[string]kubeadm.Component{
		"kube-apiserver": c.APIServer.Component, "kube-controller-manager": c.ControllerManager, "kube-scheduler": c.Scheduler, "etcd": c.Etcd.Local.Component,
	} {
		pods[name] = fmt.Sprint(component)
		for _, f := range plane.files {
			if slices.Contains(f.pods, name) {
				pods[name] += fmt.Sprintf("\n%s %s %s", f.Path, f.Mode, f.Data)
			}
		}
	}
	return pods
}

func TestAnOptionChangesOnlyItsPods(t *testing.T) {
	plain := podsWith(t, nil)
	const files = "hook.conf: 'SECRET certificate-authority: ca.crt'\nca.crt: SECRET\nunused: x"
	for _, c := range []struct {
		options spec.Options
		changed string
		has     []string
	}{
		{spec.Application{Role: catalog.Master}.Complete().Options, "", nil},
		{spec.Options{catalog.OptExtraFiles: files}, "", nil},
		{spec.Options{catalog.OptFeatureGates: "B A=false"}, "kube-apiserver kube-controller-manager kube-scheduler", []string{"{feature-gates A=false,B=true}"}},
		{spec.Options{catalog.OptEtcdArgs: "feature-gates=A=true"}, "etcd", []string{"{feature-gates InitialCorruptCheck=true,A=true}", "{initial-cluster-state existing}"}},
		{spec.Options{catalog.OptControllerManagerArgs: "controllers=-ttl,* x=$(A)"}, "kube-controller-manager", []string{"burst 200} {controllers -ttl,*} {x $$(A)}]"}},
		{
			spec.Options{catalog.OptEnableAdmission: "A", catalog.OptAPIArgs: "enable-admission-plugins=B service-account-issuer=https://id.test"},
			"kube-apiserver", []string{"NodeRestriction,A,B}", "{service-account-issuer https://id.test} {service-account-issuer https://kubernetes.default.svc.cluster.local}"},
		},
		{
			spec.Options{catalog.OptExtraFiles: files, catalog.OptSchedulerArgs: "config=/etc/kubernetes/extra/hook.conf"},
			"kube-scheduler", []string{"extra-hook.conf -rw------- SECRET", "/options/extra-ca.crt /etc/kubernetes/extra/ca.crt true File"},
		},
		{
			spec.Options{catalog.OptAuditPolicy: "kind: Policy # why", catalog.OptAuditWebhook: "SECRET", catalog.OptAPIArgs: "audit-log-maxage=3"},
			"kube-apiserver", []string{`{"kind":"Policy"}`, "audit-webhook.conf -rw------- SECRET", "{audit-log-maxbackup 9} {audit-webhook", "{audit-log-maxage 3}"},
		},
	} {
		for name, pod := range podsWith(t, c.options) {
			if changed := pod != plain[name]; changed != strings.Contains(c.changed, name) {
				t.Errorf("%q: %s changed: %t", c.options, name, changed)
			} else if changed && (strings.Contains(pod, "unused") || slices.ContainsFunc(c.has, func(part string) bool { return !strings.Contains(pod, part) })) {
				t.Errorf("%q: %s is %s; want %q", c.options, name, pod, c.has)
			}
		}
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
