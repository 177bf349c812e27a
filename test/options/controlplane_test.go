//go:build cluster

package options

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"coven/shared/catalog"
	h "coven/test/harness"
)

const secretWord = "never-in-the-clear"

func flagsReachPrograms(t *testing.T, m *h.Model) {
	const gates = "--feature-gates=" + gate + "=true\n"
	for program, flags := range map[string][]string{
		"kube-apiserver":          {"--max-requests-inflight=444\n", gates},
		"kube-controller-manager": {"--terminated-pod-gc-threshold=77\n", gates},
		"kube-scheduler":          {"--kube-api-qps=66\n", "--profiling=false\n", gates},
		"kube-proxy":              {"--v=3\n"},
	} {
		h.Contains(t, procFile(t, m, master, program, "cmdline"), flags...)
	}
	h.Contains(t, m.Sh(t, master, "curl -fsS http://127.0.0.1:2381/metrics | grep quota"), "etcd_server_quota_backend_bytes 3.221225472e+09")
	on := `kubernetes_feature_enabled{name="` + gate + `",stage="ALPHA"} 1`
	h.Contains(t, m.Kubectl(t, "get", "--raw", "/metrics"), on)
	h.Eventually(t, func() error {
		return h.Has(m.TrySh(worker, "curl -fsS http://127.0.0.1:10249/metrics | grep "+gate).Output(), on)
	})
	h.Equal(t, "kube-proxy's timeout", m.Sh(t, worker, "cat /proc/sys/net/netfilter/nf_conntrack_tcp_timeout_established"), "7200")
	m.Kubectl(t, "rollout", "status", "-n", "kube-system", "daemonset/kube-proxy", "--timeout=1m")
	h.Equal(t, "the user of a token in an extra file", userOf(t, m, firstToken), "alice")
	h.Equal(t, "tolerations, whose plugin is off", admitted(t, m, "{.spec.tolerations}"), "")
}

// admitted reads a field of a pod as admission would leave it.
func admitted(t *testing.T, m *h.Model, path string) string {
	t.Helper()
	return m.Kubectl(t, "run", "trial", "--image=example.invalid/trial:v1", "--dry-run=server", "-o", "jsonpath="+path)
}

// userOf is who the API takes the holder of a token for, or its error.
func userOf(t *testing.T, m *h.Model, token string) string {
	t.Helper()
	config := rest.AnonymousClientConfig(m.Kube(t).Config)
	config.BearerToken = token
	client, err := kubernetes.NewForConfig(config)
	h.Must(t, err)
	review, err := client.AuthenticationV1().SelfSubjectReviews().Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return err.Error()
	}
	return review.Status.UserInfo.Username
}

func servesExtraAPI(t *testing.T, m *h.Model) {
	h.Contains(t, m.Kubectl(t, "get", "--raw", "/apis/resource.k8s.io/v1beta2/deviceclasses"), "DeviceClassList")
	// Its sibling is off by default too, and stays so.
	h.Contains(t, m.Fail(t, 1, "kubectl", "--", "get", "--raw", "/apis/resource.k8s.io/v1beta1/deviceclasses"), "NotFound")
}

// inEtcd reads a key from etcd itself.
func inEtcd(t *testing.T, m *h.Model, key string) string {
	t.Helper()
	var answer struct{ Kvs []struct{ Value []byte } }
	h.Must(t, json.Unmarshal([]byte(m.Sh(t, master, `cd /etc/kubernetes/pki/etcd; curl -fsS --cacert ca.crt --cert healthcheck-client.crt \
		--key healthcheck-client.key -d '{"key": "`+base64.StdEncoding.EncodeToString([]byte(key))+`"}' https://127.0.0.1:2379/v3/kv/range`)), &answer))
	h.Equal(t, "values of "+key, len(answer.Kvs), 1)
	return string(answer.Kvs[0].Value)
}

func encryptsAndAudits(t *testing.T, m *h.Model) {
	m.Kubectl(t, "create", "secret", "generic", "plain", "--from-literal=word="+secretWord)
	m.Kubectl(t, "create", "configmap", "unaudited", "--from-literal=word="+secretWord)
	h.Contains(t, inEtcd(t, m, "/registry/configmaps/default/unaudited"), secretWord)
	stored := inEtcd(t, m, "/registry/secrets/default/plain")
	h.Contains(t, stored, "k8s:enc:secretbox:v1:")
	lacks(t, "the Secret in etcd", stored, secretWord)

	log := func() string { return m.Sh(t, master, "cat "+catalog.AuditLog) }
	h.Eventually(t, func() error {
		return h.Has(log(), `"verb":"create"`, `"resource":"secrets","namespace":"default","name":"plain"`)
	})
	lacks(t, "the audit log", log(), "unaudited")
}

func (s *servers) changesAPIServer(t *testing.T, m *h.Model) {
	const name = "api.example.invalid"
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(m.Kube(t).Config.CAData)
	verify := func() error {
		dialer := tls.Dialer{Config: &tls.Config{RootCAs: roots, ServerName: name}}
		conn, err := dialer.DialContext(t.Context(), "tcp", net.JoinHostPort(s.masterAddress, "6443"))
		if err != nil {
			return err
		}
		return conn.Close()
	}
	h.Contains(t, fmt.Sprint(verify()), "not "+name)
	const pullPolicy = "{.spec.containers[0].imagePullPolicy}"
	h.Equal(t, "pull policy", admitted(t, m, pullPolicy), "IfNotPresent")
	// The controllers may lose their leases while the only API server is away, so their manifests stand for them.
	const manifests = "sha256sum /etc/kubernetes/manifests/kube-[cs]*"
	others := []string{"etcd", "kubelet", "containerd"}
	before := pids(t, m, master, others...) + m.Sh(t, master, manifests)

	config(t, m, "master", "extra-sans="+name, "enable-admission-plugins=AlwaysPullImages", "extra-files=tokens.csv: "+secondToken+",bob,1002",
		"api-extra-args=token-auth-file=/etc/kubernetes/extra/tokens.csv audit-webhook-batch-max-wait=1s",
		"audit-webhook-config="+s.webhookConfig())
	h.Eventually(t, func() error { return h.Is("the new token's user", userOf(t, m, secondToken), "bob") })
	h.Equal(t, "the old token's user", userOf(t, m, firstToken), "Unauthorized")
	h.Must(t, verify())
	h.Equal(t, "pull policy", admitted(t, m, pullPolicy), "Always")
	m.Kubectl(t, "create", "secret", "generic", "hooked")
	h.Eventually(t, func() error { return h.Has(s.audited.String(), `"name":"hooked"`) })
	h.Equal(t, "the others", pids(t, m, master, others...)+m.Sh(t, master, manifests), before)
}
