//go:build cluster

package monitoring

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"coven/shared/pki"
	h "coven/test/harness"
)

// credentialIn reads the certificate of a folder that "coven monitoring config" wrote.
func credentialIn(t *testing.T, dir string) pki.Credential {
	t.Helper()
	read := func(suffix string) string {
		data, err := os.ReadFile(filepath.Join(dir, "coven-default"+suffix))
		h.Must(t, err)
		return string(data)
	}
	return pki.Credential{Key: read(".key"), Certificate: read(".crt"), CA: read(".ca.crt")}
}

// clientOf verifies servers by their addresses. With no key it presents no certificate.
func clientOf(t *testing.T, c pki.Credential) *http.Client {
	t.Helper()
	config, err := pki.AnonymousTLS(c.CA)
	h.Must(t, err)
	config.ServerName = ""
	if c.Key != "" {
		pair, err := tls.X509KeyPair([]byte(c.Certificate), []byte(c.Key))
		h.Must(t, err)
		// It is presented even to a server that asks for another authority's.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config}, Timeout: 20 * time.Second}
}

func (c *cluster) onMaster(portAndPath string) string { return "https://" + c.master + portAndPath }
func (c *cluster) onWorker(portAndPath string) string { return "https://" + c.worker + portAndPath }

// proxied lists what the agents serve, and direct what Kubernetes serves itself.
func (c *cluster) proxied() []string {
	return []string{
		c.onMaster(":7713/targets"), c.onMaster(":7713/metrics/etcd"), c.onMaster(":7713/metrics/kube-scheduler"),
		c.onMaster(":7713/metrics/kube-controller-manager"), c.onMaster(":7713/metrics/kube-proxy"), c.onWorker(":7723/metrics/kube-proxy"),
	}
}

func (c *cluster) direct() []string {
	return []string{c.onMaster(":6443/metrics"), c.onMaster(":10250/metrics"), c.onWorker(":10250/metrics/cadvisor")}
}

// answers fails unless each URL answers with the status.
func answers(client *http.Client, want int, urls ...string) (failed error) {
	for _, url := range urls {
		status, body, err := get(client, url)
		if err == nil && status != want {
			err = fmt.Errorf("%s: status %d, want %d: %.200s", url, status, want, body)
		}
		failed = errors.Join(failed, err)
	}
	return failed
}

func (c *cluster) proxiesAreClosed() error {
	for _, url := range []string{c.onMaster(":7713/targets"), c.onWorker(":7723/metrics/kube-proxy")} {
		if _, _, err := get(plainClient, url); !errors.Is(err, syscall.ECONNREFUSED) {
			return fmt.Errorf("%s is not closed: %w", url, err)
		}
	}
	return nil
}

func (c *cluster) othersAreRefused(t *testing.T) {
	reader := credentialIn(t, c.dir)
	anonymous := clientOf(t, pki.Credential{CA: reader.CA})
	h.Must(t, answers(anonymous, http.StatusUnauthorized, append(c.proxied(), c.onWorker(":10250/metrics"))...))
	h.Must(t, answers(anonymous, http.StatusUnauthorized, c.onMaster(":6443/metrics")))

	admin := c.Kube(t).Config
	h.Must(t, answers(clientOf(t, pki.Credential{Key: string(admin.KeyData), Certificate: string(admin.CertData), CA: reader.CA}), http.StatusForbidden, c.proxied()...))
}

func (c *cluster) aReaderReadsOnlyMetrics(t *testing.T) {
	credential := credentialIn(t, c.dir)
	reader := clientOf(t, credential)
	h.Must(t, answers(reader, http.StatusOK, append(c.proxied(), c.direct()...)...))
	h.Must(t, answers(reader, http.StatusForbidden,
		c.onMaster(":6443/api/v1/secrets"), c.onMaster(":6443/api/v1/pods"), c.onMaster(":6443/api/v1/nodes"), c.onMaster(":6443/debug/pprof/"),
		c.onMaster(":6443/api/v1/nodes/worker-0/proxy/pods"), c.onWorker(":10250/pods"), c.onWorker(":10250/configz"), c.onWorker(":10250/logs/")))
	h.Must(t, answers(reader, http.StatusNotFound, c.onMaster(":7713/v3/kv/range"), c.onMaster(":7713/metrics/etcd/../../version"), c.onWorker(":7723/metrics/etcd")))

	credential.CA = c.Sh(t, "master/0", "cat /etc/kubernetes/pki/etcd/ca.crt")
	answer, err := clientOf(t, credential).Post(c.onMaster(":2379/v3/kv/range"), "application/json", strings.NewReader(`{"key": "L2NvdmVuL2xlZGdlcg=="}`))
	if err == nil {
		defer answer.Body.Close()
		t.Fatalf("etcd took the reader's certificate, and answered %s", answer.Status)
	}
	h.Contains(t, err.Error(), "unknown certificate authority")
}

// aReaderIsTakenOut gets the second reader's files from the action, as a user of Juju would.
func (c *cluster) aReaderIsTakenOut(t *testing.T) {
	const folder = "/var/lib/coven/master/monitoring/second"
	h.Contains(t, c.Run(t, "run", "master/leader", "get-monitoring-config", "reader=second"), folder)
	h.Equal(t, "the folder's mode", c.Sh(t, "master/0", "stat -c %a "+folder), "700")
	read := func(suffix string) string { return c.Sh(t, "master/0", "cat "+folder+"/coven-default"+suffix) }
	second := clientOf(t, pki.Credential{Key: read(".key"), Certificate: read(".crt"), CA: read(".ca.crt")})
	h.Must(t, answers(second, http.StatusOK, append(c.proxied(), c.onMaster(":6443/metrics"), c.onMaster(":10250/metrics"))...))

	c.Run(t, "config", "master", "metrics-readers=prometheus")
	// The master's kubelet remembers for five minutes that it has let the reader in. The worker's was not asked before.
	h.Must(t, answers(second, http.StatusForbidden, append(c.proxied(), c.onMaster(":6443/metrics"), c.onWorker(":10250/metrics"))...))
}

func (c *cluster) closesAgain(t *testing.T) {
	c.Run(t, "config", "master", "--reset", "metrics-readers")
	h.Must(t, c.proxiesAreClosed())
	h.Must(t, answers(clientOf(t, credentialIn(t, c.dir)), http.StatusForbidden, c.onMaster(":6443/metrics")))
}
