//go:build cluster

package dualstack

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"coven/shared/catalog"
	"coven/shared/payload"
	h "coven/test/harness"
)

const (
	podPort  = 8080
	hostPort = 8000
	nodePort = 30080
)

const workloads = `
{apiVersion: v1, kind: Pod, metadata: {name: client}, spec: {nodeName: worker-0, containers: [{name: main, image: ` + payload.ToolboxImage + `}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: server, labels: {app: server}}
spec:
  nodeName: worker-1
  containers: [{name: main, image: ` + payload.ToolboxImage + `, ports: [{containerPort: 8080, hostPort: 8000}]}]
---
{apiVersion: v1, kind: Service, metadata: {name: plain}, spec: {selector: {app: server}, ports: [{port: 8080}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: six}, spec: {selector: {app: server}, ports: [{port: 8080}], ipFamilyPolicy: SingleStack, ipFamilies: [IPv6]}}
---
{apiVersion: v1, kind: Service, metadata: {name: prefer}, spec: {selector: {app: server}, ports: [{port: 8080}], ipFamilyPolicy: PreferDualStack}}
---
{apiVersion: v1, kind: Service, metadata: {name: headless}, spec: {selector: {app: server}, clusterIP: None, ipFamilyPolicy: RequireDualStack}}
---
apiVersion: v1
kind: Service
metadata: {name: require}
spec: {selector: {app: server}, type: NodePort, ports: [{port: 8080, nodePort: 30080}], ipFamilyPolicy: RequireDualStack, ipFamilies: [IPv6, IPv4]}
`

// pair is an IPv4 and an IPv6 address.
type pair [2]netip.Addr

func pairOf(t *testing.T, what string, addresses []string) (p pair) {
	t.Helper()
	if len(addresses) == len(p) {
		p = pair{netip.MustParseAddr(addresses[0]), netip.MustParseAddr(addresses[1])}
	}
	if !p[0].Is4() || !p[1].Is6() {
		t.Fatalf("%s has the addresses %v", what, addresses)
	}
	return p
}

// first is the first address of a network that has the given one.
func first(address netip.Addr) netip.Addr {
	bits := 64
	if address.Is4() {
		bits = 24
	}
	return netip.PrefixFrom(address, bits).Masked().Addr()
}

// place is a pod and its node.
type place struct {
	name, unit string
	pod, node  pair
}

// site is a cluster with a client and a server on two nodes. The test's own process is outside it.
type site struct {
	m              *h.Model
	client, server place
	// outside is the host's addresses on the machines' network.
	outside pair
}

func find(t *testing.T, m *h.Model) *site {
	s := &site{m: m}
	s.client, s.server = s.place(t, "client", "worker/0"), s.place(t, "server", "worker/1")
	s.outside = pair{first(s.client.node[0]).Next(), first(s.client.node[1]).Next()}
	return s
}

func (s *site) pod(t *testing.T, name string) *corev1.Pod {
	pod, err := s.m.Kube(t).CoreV1().Pods("default").Get(t.Context(), name, metav1.GetOptions{})
	h.Must(t, err)
	return pod
}

func (s *site) place(t *testing.T, name, unit string) place {
	h.Eventually(t, func() error { return h.Is("pod "+name+" is ready", ready(s.pod(t, name)), true) })
	addresses := func(kind, name, path string) pair {
		return pairOf(t, name, strings.Fields(s.m.Kubectl(t, "get", kind, name, "-o", "jsonpath="+path)))
	}
	return place{name, unit, addresses("pod", name, "{.status.podIPs[*].ip}"), addresses("node", h.Node(unit), `{.status.addresses[?(@.type=="InternalIP")].address}`)}
}

// caller fetches a URL, and returns the body or the error.
type caller func(url string) string

func (s *site) toolbox(pod string, args ...string) string {
	return s.m.Try(nil, append([]string{"kubectl", "--", "exec", pod, "--", "/toolbox"}, args...)...).Output()
}

func (s *site) fromPod(p place) caller {
	return func(url string) string { return s.toolbox(p.name, "get", "-timeout", "2s", url) }
}

func (s *site) fromNode(p place) caller {
	return func(url string) string { return s.m.TrySh(p.unit, "curl -gsS --max-time 2 "+url).Output() }
}

func fromOutside(url string) string {
	client := http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	req, err := http.NewRequestWithContext(context.Background(), http.MethodGet, url, nil)
	if err != nil {
		return err.Error()
	}
	resp, err := client.Do(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body) // A short body fails the comparison.
	return string(body)
}

// expect calls a server until it sees the wanted source. After a failure the test goes on.
func (call caller) expect(t *testing.T, what string, to netip.Addr, port uint16, source netip.Addr) {
	t.Helper()
	patience := time.Minute
	if t.Failed() {
		patience = 0
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(200 * time.Millisecond) {
		got := strings.TrimSpace(call("http://" + netip.AddrPortFrom(to, port).String() + "/client"))
		if got == source.String() {
			return
		}
		if time.Now().After(deadline) {
			t.Errorf("%s, at %s: got %q, want %s", what, to, got, source)
			return
		}
	}
}

// serve answers with the caller's address until the test ends, and returns its port.
func serve(t *testing.T, address netip.Addr) uint16 {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", netip.AddrPortFrom(address, 0).String())
	h.Must(t, err)
	server := &http.Server{ReadHeaderTimeout: time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, netip.MustParseAddrPort(r.RemoteAddr).Addr())
	})}
	ended := make(chan error)
	go func() { ended <- server.Serve(listener) }()
	t.Cleanup(func() {
		h.Must(t, server.Close())
		<-ended
	})
	return netip.MustParseAddrPort(listener.Addr().String()).Port()
}

// seenFromAfar is the address that pods on other nodes see for a node.
func (p place) seenFromAfar(family int) netip.Addr {
	switch subnet := first(p.pod[family]); {
	case *backend == string(catalog.HostGateway):
		return p.node[family]
	case subnet.Is4():
		return subnet
	default:
		return subnet.Next()
	}
}

func (s *site) sourceAddresses(t *testing.T) {
	client, server := s.client, s.server
	for f := range client.pod {
		s.fromPod(client).expect(t, "pod to pod", server.pod[f], podPort, client.pod[f])
		s.fromPod(client).expect(t, "pod to another node", server.node[f], hostPort, client.pod[f])
		s.fromPod(server).expect(t, "pod to the outside", s.outside[f], serve(t, s.outside[f]), server.node[f])
		s.fromNode(server).expect(t, "node to its pod", server.pod[f], podPort, first(server.pod[f]).Next())
		s.fromNode(client).expect(t, "node to another's pod", server.pod[f], podPort, client.seenFromAfar(f))
		// The reply is made of packets of the full MTU.
		h.Equal(t, "the size of a large reply", len(s.fromPod(client)("http://"+netip.AddrPortFrom(server.pod[f], podPort).String()+"/bytes?n=200000")), 200000)
	}
}

func (s *site) services(t *testing.T) {
	lookup := func(name string, want ...string) {
		h.Eventually(t, func() error {
			got := strings.Fields(s.toolbox(s.client.name, "lookup", name+".default.svc.cluster.local"))
			return h.Is("the addresses of "+name, fmt.Sprint(slices.Sorted(slices.Values(got))), fmt.Sprint(slices.Sorted(slices.Values(want))))
		})
	}
	for name, families := range map[string][]int{"plain": {0}, "six": {1}, "prefer": {0, 1}, "require": {1, 0}} {
		service, err := s.m.Kube(t).CoreV1().Services("default").Get(t.Context(), name, metav1.GetOptions{})
		h.Must(t, err)
		if len(service.Spec.ClusterIPs) != len(families) {
			t.Fatalf("%s has the addresses %v", name, service.Spec.ClusterIPs)
		}
		for i, f := range families {
			address := netip.MustParseAddr(service.Spec.ClusterIPs[i])
			s.fromPod(s.client).expect(t, "pod to Service "+name, address, podPort, s.client.pod[f])
			s.fromNode(s.client).expect(t, "node to Service "+name, address, podPort, s.client.seenFromAfar(f))
			s.fromPod(s.server).expect(t, "pod to itself by Service "+name, address, podPort, first(s.server.pod[f]).Next())
		}
		lookup(name, service.Spec.ClusterIPs...)
	}
	lookup("headless", s.server.pod[0].String(), s.server.pod[1].String())
}

func (s *site) ports(t *testing.T) {
	for f, outside := range s.outside {
		call := caller(fromOutside)
		call.expect(t, "host port", s.server.node[f], hostPort, outside)
		call.expect(t, "NodePort on the pod's node", s.server.node[f], nodePort, first(s.server.pod[f]).Next())
		call.expect(t, "NodePort on another node", s.client.node[f], nodePort, s.client.seenFromAfar(f))
	}
}
