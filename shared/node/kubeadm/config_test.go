package kubeadm

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"coven/shared/catalog"
	"coven/shared/payload"
	"coven/shared/spec"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sample(edit func(*spec.Cluster)) Config {
	c := spec.Cluster{PodRanges: catalog.Ranges{netip.MustParsePrefix("10.1.0.0/16")}, ServiceRanges: catalog.Ranges{netip.MustParsePrefix("10.2.0.0/24")}, DNSDomain: "k8s.internal"}
	if edit != nil {
		edit(&c)
	}
	return New("shop", c, payload.Manifest{Kubernetes: "v1.2.3", Etcd: "3.4.5", CoreDNS: "v6.7.8"}, "master-0", netip.MustParseAddr("192.0.2.1"))
}

func documents(t *testing.T, c Config) []string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeadm.yaml")
	check(t, c.write(path, 0, 0))
	data, err := os.ReadFile(path)
	check(t, err)
	return strings.Split(string(data), "---\n")[1:]
}

func TestConfigLeavesKubeadmNothingToGuess(t *testing.T) {
	c := sample(nil)
	if got := documents(t, c); len(got) != 2 {
		t.Errorf("without a kubelet: got %q", got)
	}
	c.Kubelet = NewKubelet()
	got := documents(t, c)
	if len(got) != 3 {
		t.Fatalf("got %q", got)
	}
	for i, fields := range [][]string{{
		`"apiVersion":"kubeadm.k8s.io/v1beta4"`, `"kind":"InitConfiguration"`, `"advertiseAddress":"192.0.2.1"`,
		`"bindPort":6443`, `"name":"master-0"`, `"criSocket":"unix:///run/containerd/containerd.sock"`,
	}, {
		`"apiVersion":"kubeadm.k8s.io/v1beta4"`, `"kind":"ClusterConfiguration"`, `"clusterName":"shop"`,
		`"kubernetesVersion":"v1.2.3"`, `"imageTag":"3.4.5"`, `"dns":{"imageTag":"v6.7.8"}`,
		`"controlPlaneEndpoint":"127.0.0.1:6444"`, `"certificatesDir":"/etc/kubernetes/pki"`,
		`"podSubnet":"10.1.0.0/16"`, `"serviceSubnet":"10.2.0.0/24"`, `"dnsDomain":"k8s.internal"`,
		`{"name":"enable-bootstrap-token-auth","value":"false"}`, `{"name":"allocate-node-cidrs","value":"false"}`,
	}, {
		`"apiVersion":"kubelet.config.k8s.io/v1beta1"`, `"kind":"KubeletConfiguration"`, `"failSwapOn":false`,
	}} {
		for _, field := range fields {
			if !strings.Contains(got[i], field) {
				t.Errorf("%s is not in %s", field, got[i])
			}
		}
	}
}

func TestTheServingCertificateNamesTheEndpointAndTheExtraNames(t *testing.T) {
	names := sample(func(c *spec.Cluster) {
		c.APIEndpoint, c.ExtraSANs = catalog.HostPort{Host: "k8s.example", Port: 443}, []string{"*.a.example"}
	}).Cluster.APIServer.CertSANs
	for _, want := range []string{"localhost", "*.a.example", "k8s.example"} {
		if !slices.Contains(names, want) {
			t.Errorf("%s is not in %q", want, names)
		}
	}
	if names := sample(nil).Cluster.APIServer.CertSANs; slices.Contains(names, "") {
		t.Errorf("without an endpoint: got %q", names)
	}
}

func TestKubeadmGetsOneRangeOfEachFamily(t *testing.T) {
	got := sample(func(c *spec.Cluster) {
		c.PodRanges, _ = catalog.ParsePodRanges("10.1.0.0/16,10.3.0.0/16,fd00::/48")
		c.ServiceRanges, _ = catalog.ParseServiceRanges("10.2.0.0/24,fd01::/112,10.4.0.0/20")
	}).Cluster.Networking
	if got.PodSubnet != "10.1.0.0/16,fd00::/48" || got.ServiceSubnet != "10.2.0.0/24,fd01::/112" {
		t.Errorf("got %+v", got)
	}
}
