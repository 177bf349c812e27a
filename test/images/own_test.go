//go:build cluster

package images

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"testing"

	"k8s.io/client-go/util/cert"

	"coven/shared/payload"
	h "coven/test/harness"
)

// corefile answers on port 5300 from an upstream that it reaches by TLS, which is its own second server.
const corefile = `.:5300 {
	view all {
		expr true
	}
	nsid coven
	dns64 {
		allow_ipv4
	}
	forward . tls://127.0.0.1:8530 {
		tls /conf/crt
		tls_servername dns.test
	}
}
tls://.:8530 {
	tls /conf/crt /conf/key
	hosts {
		192.0.2.7 far.test
	}
}
`

const dnsPod = `{apiVersion: v1, kind: ConfigMap, metadata: {name: dns}, data: {Corefile: %q, crt: %q, key: %q}}
---
apiVersion: v1
kind: Pod
metadata: {name: dns}
spec:
  nodeName: master-0
  hostNetwork: true
  volumes: [{name: conf, configMap: {name: dns}}]
  containers: [{name: dns, image: %q, args: [-conf, /conf/Corefile], volumeMounts: [{name: conf, mountPath: /conf}]}]
`

func corednsTakesUpstreamsPlugins(t *testing.T, m *h.Model) {
	crt, key, err := cert.GenerateSelfSignedCertKey("dns.test", nil, nil)
	h.Must(t, err)
	m.Apply(t, fmt.Sprintf(dnsPod, corefile, crt, key, h.Payload.Image("coredns")))
	server := net.JoinHostPort(fmt.Sprint(m.Unit(t, master).Address), "5300")
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", server)
	}}
	h.Eventually(t, func() error {
		addresses, err := resolver.LookupNetIP(t.Context(), "ip6", "far.test.")
		return h.Is("the address that dns64 makes", fmt.Sprint(addresses, err), "[64:ff9b::c000:207] <nil>")
	})
	h.Contains(t, m.Kubectl(t, "exec", "dns", "--", "/coredns", "-plugins"), "route53", "azure", "clouddns", "etcd", "geoip", "trace", "dnstap", "dnssec")
	m.Kubectl(t, "delete", "pod", "dns", "--wait=false")

	// No public resolver is in reach, so the image is searched for an authority that signs them.
	image, err := os.ReadFile(h.Payload.Path("images/coredns.tar"))
	h.Must(t, err)
	h.Equal(t, "whether CoreDNS has the public authorities", bytes.Contains(image, []byte("ISRG Root X1")), true)
}

func ownPodsStartWhenAlwaysPulled(t *testing.T, m *h.Model) {
	m.Run(t, "config", "master", "enable-admission-plugins=AlwaysPullImages")
	// The pods of an old node start again, even while its agent is down.
	m.Sh(t, master, "systemctl stop coven-master")
	m.Kubectl(t, "delete", "pods", "-n", "kube-system", "-l", "k8s-app in (kube-proxy,kube-dns)")
	awaitPods := func(app, want string) {
		const each = `jsonpath={range .items[*]}{.spec.containers[0].imagePullPolicy}:{.status.containerStatuses[0].ready};{end}`
		h.Eventually(t, func() error {
			return h.Is(app, m.Kubectl(t, "get", "pods", "-n", "kube-system", "-l", "k8s-app="+app, "-o", each), want)
		})
	}
	awaitPods("kube-proxy", "Always:true;")
	awaitPods("kube-dns", "Always:true;")
	m.Sh(t, master, "systemctl start coven-master")
	m.Settle(t)

	m.Run(t, "add-unit", "worker")
	awaitPods("kube-proxy", "Always:true;Always:true;")
	awaitPods("kube-dns", "Always:true;Always:true;")
	h.Contains(t, m.Run(t, h.Exec(worker, "crictl", "images")...), "docker.io/library/app")
}

func neverPullsFromLocalhost(t *testing.T, m *h.Model) {
	m.Sh(t, worker, `nft 'add table inet watch; add chain inet watch out { type filter hook output priority 0; }'
		nft add rule inet watch out oif lo tcp dport '{ 80, 443 }' counter`)
	pull := func(image string) h.Result { return m.Try(nil, h.Exec(worker, "crictl", "pull", image)...) }
	h.Must(t, pull(payload.ToolboxImage).Err())
	h.Contains(t, pull(payload.Repository+"/absent:v1").Output(), "not found")

	// A server whose certificate containerd was not given stands for a stranger on the port.
	m.Sh(t, worker, "systemctl stop coven-worker; cp /etc/kubernetes/pki/ca.crt /run/coven/image-server.crt")
	h.Contains(t, pull(payload.ToolboxImage).Output(), "unknown authority")
	m.Sh(t, worker, "systemctl stop coven-images")
	h.Contains(t, pull(payload.ToolboxImage).Output(), "connection refused")
	h.Contains(t, m.Sh(t, worker, "nft list table inet watch"), "packets 0 ")

	m.Sh(t, worker, "systemctl start coven-worker")
	h.Eventually(t, func() error { return pull(payload.ToolboxImage).Err() })
	// A pull takes the pin off, and the agent puts it back.
	h.Eventually(t, func() error {
		return h.Has(m.Sh(t, worker, "ctr --namespace k8s.io images list name=="+payload.ToolboxImage), "pinned=pinned")
	})
}
