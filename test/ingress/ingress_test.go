//go:build cluster

package ingress

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"

	"coven/shared/payload"
	"coven/templates/ingress"
	"coven/templates/metallb"
	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

const bundle = `
applications:
  master: {charm: coven-master, num_units: 1, options: {ingress: true}}
  worker: {charm: coven-worker, num_units: 1}
  e2e: {charm: coven-e2e, num_units: 1}
relations: [[master, worker], [master, e2e]]
`

// The Ingress names no class. It has the host web.test, and the Gateway has gateway.test.
const application = `
{apiVersion: v1, kind: Pod, metadata: {name: web, labels: {app: web}}, spec: {containers: [{name: main, image: "` + payload.ToolboxImage + `"}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web}
spec:
  tls: [{hosts: [web.test], secretName: web}]
  rules:
    - host: web.test
      http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: web}
spec:
  gatewayClassName: traefik
  listeners:
    - {name: http, port: 80, protocol: HTTP}
    - {name: https, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: web}]}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: web}
spec:
  parentRefs: [{name: web}]
  hostnames: [gateway.test]
  rules: [{backendRefs: [{name: web, port: 80}]}]
`

const bothFixes = `cannot pull ` + ingress.Image + `; let the nodes reach its registry`

// site is the application, and the certificate that it was given.
type site struct {
	*h.Model
	roots *x509.CertPool
}

func TestIngress(t *testing.T) {
	archive := h.TraefikImage(t)
	m := h.Deploy(t, h.File(t, "bundle.yaml", bundle), h.OnlyAddons(t, ingress.Addon.Name))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(m.Try(nil, "kubectl", "--", "get", "services,ingresses,gateways,httproutes", "-A", "-o", "yaml").Output())
			t.Log(m.Try(nil, "kubectl", "--", "logs", "-n", ingress.Namespace, "daemonset/traefik").Output())
		}
	})
	h.Step(t, "a new cluster with no registry says what to do", m, func(t *testing.T, m *h.Model) {
		m.AwaitCondition(t, "master/0", "addon-ingress")
		h.Contains(t, m.Run(t, "status"), bothFixes, "coven load-image")
	})
	h.Step(t, "turning it on fails until the image is loaded", m, func(t *testing.T, m *h.Model) {
		m.Run(t, "config", "master", "ingress=false", "--no-prompt")
		h.Contains(t, m.Fail(t, 1, "config", "master", "ingress=true"), bothFixes, "coven load-image")
		m.Run(t, "load-image", archive)
		m.Settle(t)
	})
	s, worker := startSite(t, m), fmt.Sprint(m.Unit(t, "worker/0").Address)
	h.Step(t, "it serves on the worker's ports", m, func(t *testing.T, _ *h.Model) { s.wantServed(t, worker) })
	t.Run("it is no more open than it must be", func(t *testing.T) { s.wantClosed(t, worker) })
	t.Run("the e2e action checks it", func(t *testing.T) {
		r := m.Try(nil, "run", "e2e/0", "test")
		h.Must(t, r.Err())
		h.Contains(t, r.Output(), "ingress: passed", "gateway: passed")
		if conditions := m.Unit(t, "master/0").Conditions; conditions.Has("no-load-balancer") || conditions.Has("addon-ingress") {
			t.Errorf("the master has %v", conditions)
		}
	})
	t.Run("it takes a load balancer's address, and gives it up", func(t *testing.T) {
		subnet := worker[:strings.LastIndex(worker, ".")]
		m.Run(t, "config", "master", metallb.OptAddresses+"="+subnet+".200/32")
		s.wantServed(t, subnet+".200")
		m.Run(t, "config", "master", metallb.OptAddresses+"=", "--no-prompt")
		s.wantServed(t, worker)
	})
	t.Run("turning it off keeps the routes, and a user's definition is left alone", func(t *testing.T) { s.goesOffAndOn(t, worker) })
	t.Run("the manual's patch works", func(t *testing.T) { s.takesThePatch(t, worker) })
}

func startSite(t *testing.T, m *h.Model) site {
	certificate, key, err := cert.GenerateSelfSignedCertKey("web.test", nil, []string{"gateway.test"})
	h.Must(t, err)
	m.Kubectl(t, "create", "secret", "tls", "web", "--cert", h.File(t, "tls.crt", string(certificate)), "--key", h.File(t, "tls.key", string(key)))
	m.Apply(t, application)
	s := site{m, x509.NewCertPool()}
	s.roots.AppendCertsFromPEM(certificate)
	return s
}

// get returns the status and the body of a page, which it asks for under a host's name.
func (s site) get(t *testing.T, url, host string) (string, error) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	h.Must(t, err)
	request.Host = host
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{ServerName: host, RootCAs: s.roots}}
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	response, err := (&http.Client{Transport: transport, Timeout: 3 * time.Second, CheckRedirect: stay}).Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return response.Status + " " + string(body), err
}

// wantServed waits until the Ingress and the Gateway show an address, and answer there with and without TLS.
func (s site) wantServed(t *testing.T, address string) {
	t.Helper()
	h.Eventually(t, func() error {
		shown := s.Kubectl(t, "get", "ingress/web", "gateway/web", "-o", "jsonpath={.items[0].status.loadBalancer.ingress[*].ip} {.items[1].status.addresses[*].value}")
		return h.Is("the addresses", shown, address+" "+address)
	})
	for _, host := range []string{"web.test", "gateway.test"} {
		for _, scheme := range []string{"http://", "https://"} {
			h.Eventually(t, func() error {
				page, err := s.get(t, scheme+address, host)
				if err != nil {
					return err
				}
				return h.Has(page, "200 OK Hello from web")
			})
		}
	}
}

func (s site) wantClosed(t *testing.T, worker string) {
	h.Equal(t, "the Ingress's class", s.Kubectl(t, "get", "ingress/web", "-o", "jsonpath={.spec.ingressClassName}"), ingress.Class)
	h.Equal(t, "Traefik's user", s.Sh(t, "worker/0", "ps -C traefik -o uid="), "65532")
	for _, path := range []string{"/", "/dashboard/", "/api/rawdata"} {
		page, err := s.get(t, "http://"+worker+path, "other.test")
		h.Must(t, err)
		h.Contains(t, page, "404")
	}
	// The port of the probes is reached only inside the cluster, and serves nothing else.
	probes := "http://" + s.Kubectl(t, "get", "pods", "-n", ingress.Namespace, "-o", "jsonpath={.items[0].status.podIP}") + ":10254"
	fromPod := func(args ...string) string {
		return s.Try(nil, append([]string{"kubectl", "--", "exec", "web", "--", "/toolbox", "get"}, args...)...).Output()
	}
	h.Equal(t, "the probe", fromPod(probes+"/ping"), "OK")
	h.Contains(t, fromPod(probes+"/api/rawdata"), "404")
	h.Contains(t, fromPod("-host", "web.test", probes), "404")
	// The host's port 80 must not catch the traffic of Services.
	h.Contains(t, fromPod("http://web.default"), "Hello from web")
	if log := s.Kubectl(t, "logs", "-n", ingress.Namespace, "daemonset/traefik"); strings.Contains(log, "forbidden") {
		t.Errorf("Traefik lacks a right:\n%s", log)
	}
}

func (s site) takesThePatch(t *testing.T, worker string) {
	page, err := os.ReadFile(filepath.Join(h.Top, "docs", "ingress.md"))
	h.Must(t, err)
	patch := regexp.MustCompile("(?s)kind: DaemonSet\n[^`]*").Find(page)
	s.Run(t, "config", "master", "addon-patches=@"+h.File(t, "patch.yaml", string(patch)))
	h.Eventually(t, func() error { return h.Has(s.Run(t, "status"), "no node can run traefik") })
	s.Run(t, "config", "worker", "labels=tier=edge")
	h.Eventually(t, func() error {
		page, _ := s.get(t, "http://"+worker, "web.test")
		return h.Has(page, "301")
	})
}

// oldTLSRoutes stands for the definition of an older Gateway API.
const oldTLSRoutes = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tlsroutes.gateway.networking.k8s.io
  annotations: {api-approved.kubernetes.io: "unapproved, for a test"}
spec:
  group: gateway.networking.k8s.io
  names: {kind: TLSRoute, plural: tlsroutes}
  scope: Namespaced
  versions: [{name: v1alpha2, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`

func (s site) goesOffAndOn(t *testing.T, address string) {
	const definition = "crd/tlsroutes.gateway.networking.k8s.io"
	h.Contains(t, s.Fail(t, 1, "config", "master", "ingress=false"), "stop serving Ingress default/web", "stop serving Gateway default/web", "nothing was changed")
	s.Run(t, "config", "master", "ingress=false", "--no-prompt")
	s.Kubectl(t, "get", "ingress/web", "gateway/web", "httproute/web")
	s.AwaitCondition(t, "master/0", "no-ingress-controller")

	s.Kubectl(t, "delete", definition, "--ignore-not-found")
	s.Apply(t, oldTLSRoutes)
	s.Run(t, "config", "master", "ingress=true")
	s.AwaitCondition(t, "master/0", "gateway-api-outdated")
	h.Equal(t, "the user's definition", s.Kubectl(t, "get", definition, "-o", "jsonpath={.spec.versions[*].name}"), "v1alpha2")
	h.Eventually(t, func() error {
		page, _ := s.get(t, "http://"+address, "web.test")
		return h.Has(page, "Hello from web")
	})
	s.Kubectl(t, "delete", definition, "--wait=false")
	s.wantServed(t, address)

	// A newer release of a definition that Coven installed has other versions.
	const grpc, served = "crd/grpcroutes.gateway.networking.k8s.io", "jsonpath={.spec.versions[*].name}"
	s.Kubectl(t, "patch", grpc, "--type=json", "-p", `[{"op": "add", "path": "/spec/versions/-",
		"value": {"name": "v2", "served": true, "storage": false, "schema": {"openAPIV3Schema": {"type": "object"}}}}]`)
	h.Throughout(t, 6*time.Second, func() error { return h.Is("the upgraded definition", s.Kubectl(t, "get", grpc, "-o", served), "v1 v2") })
}
