//go:build cluster

package options

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	h "coven/test/harness"
)

// No resolver knows these registries, so a pull from one has only one way to succeed.
const (
	behindPassword = "password.example.invalid"
	behindToken    = "token.example.invalid"
	behindProxy    = "proxied.example.invalid"
)

const (
	registryPassword   = "pull-5d1c9e7b3a"
	proxyPasswordStart = "proxy-7a4e2c9f1b"
	proxyPassword      = proxyPasswordStart + `$HOME@%n"`
	webhookToken       = "audit-2c8f6a1d9e"
)

// record is what a server saw.
type record struct {
	mu   sync.Mutex
	text strings.Builder
}

func (r *record) add(line string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.text.WriteString(line + "\n")
}

func (r *record) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.String()
}

// servers stand around the cluster, on the host's end of the model's network.
type servers struct {
	address, masterAddress string
	certificate            tls.Certificate
	// open is for the test alone. The next two guard the same images.
	open, withPassword, withToken *httptest.Server
	proxy, webhook                *httptest.Server
	proxied, audited              record
	pulls                         int
}

func startServers(t *testing.T, m *h.Model) *servers {
	s := &servers{address: m.Gateway(t), masterAddress: nodeField(t, m, master, `{.status.addresses[?(@.type=="InternalIP")].address}`)}

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	h.Must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), DNSNames: []string{behindProxy}, IPAddresses: []net.IP{net.ParseIP(s.address)}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	h.Must(t, err)
	s.certificate = tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}

	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	s.open = httptest.NewServer(images)
	t.Cleanup(s.open.Close)
	s.withPassword = s.serve(t, false, guard(basic("puller", registryPassword), `Basic realm="test"`, images))
	s.withToken = s.serve(t, true, tokenService(images))
	s.proxy = s.serve(t, false, http.HandlerFunc(s.tunnel))
	s.webhook = s.serve(t, true, guard("Bearer "+webhookToken, "Bearer", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		// What is cut short is not found later.
		events, _ := io.ReadAll(r.Body)
		s.audited.add(string(events))
	})))
	return s
}

func (s *servers) serve(t *testing.T, secure bool, handler http.Handler) *httptest.Server {
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", s.address+":0")
	h.Must(t, err)
	server := &httptest.Server{Listener: l, Config: &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}}
	if secure {
		server.TLS = &tls.Config{Certificates: []tls.Certificate{s.certificate}}
		server.StartTLS()
	} else {
		server.Start()
	}
	t.Cleanup(server.Close)
	return server
}

func basic(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

func guard(authorization, challenge string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != authorization {
			w.Header().Set("WWW-Authenticate", challenge)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// tokenService trades the password for a token, as the public registries do.
func tokenService(images http.Handler) http.Handler {
	token := rand.Text()
	mux := http.NewServeMux()
	mux.Handle("/token", guard(basic("puller", registryPassword), "Basic", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"token": %q}`, token)
	})))
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		guard("Bearer "+token, `Bearer realm="https://`+r.Host+`/token",service="test"`, images).ServeHTTP(w, r)
	})
	return mux
}

// tunnel is a proxy that leads to one registry, and nowhere else.
func (s *servers) tunnel(w http.ResponseWriter, r *http.Request) {
	s.proxied.add(r.Host)
	if r.Header.Get("Proxy-Authorization") != basic("node", proxyPassword) || r.Method != http.MethodConnect || r.Host != behindProxy+":443" {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	far, err := new(net.Dialer).DialContext(r.Context(), "tcp", s.withToken.Listener.Addr().String())
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	near, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		_ = far.Close()
		return
	}
	fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
	// Either end may hang up, which ends both copies.
	relay := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	var back sync.WaitGroup
	back.Go(func() { relay(near, far) })
	relay(far, near)
	back.Wait()
}

func (s *servers) ca() string {
	return base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.certificate.Certificate[0]}))
}

// registries gives one registry two mirrors, of which the first turns pulls away.
func (s *servers) registries() string {
	login := `"username": "puller", "password": "` + registryPassword + `"`
	return fmt.Sprintf(`[{"host": %[1]q, "url": %[2]q, %[6]s},
		{"host": %[3]q, "url": %[2]q},
		{"host": %[3]q, "url": %[4]q, "ca_file": %[7]q, %[6]s},
		{"url": %[5]q, "ca_file": %[7]q, %[6]s}]`, behindPassword, s.withPassword.URL, behindToken, s.withToken.URL, behindProxy, login, s.ca())
}

func (s *servers) proxyURL() string {
	return (&url.URL{Scheme: "http", User: url.UserPassword("node", proxyPassword), Host: s.proxy.Listener.Addr().String()}).String()
}

func (s *servers) webhookConfig() string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
clusters: [{name: audit, cluster: {server: %q, certificate-authority-data: %s}}]
users: [{name: audit, user: {token: %s}}]
contexts: [{name: audit, context: {cluster: audit, user: audit}}]
current-context: audit
`, s.webhook.URL, s.ca(), webhookToken)
}

// pull runs a pod on the worker from a toolbox with a layer that no node has.
func (s *servers) pull(t *testing.T, m *h.Model, from string) (pod string) {
	t.Helper()
	s.pulls++
	pod = fmt.Sprint("pull-", s.pulls)
	image, err := tarball.ImageFromPath(h.Payload.Path("images/toolbox.tar"), nil)
	h.Must(t, err)
	layer, err := random.Layer(1024, types.DockerLayer)
	h.Must(t, err)
	image, err = mutate.AppendLayers(image, layer)
	h.Must(t, err)
	tag, err := name.NewTag(s.open.Listener.Addr().String() + "/" + pod + ":v1")
	h.Must(t, err)
	h.Must(t, remote.Write(tag, image, remote.WithContext(t.Context())))

	m.Kubectl(t, "run", pod, "--image="+from+"/"+pod+":v1", `--overrides={"spec": {"nodeName": "`+h.Node(worker)+`"}}`)
	t.Cleanup(func() { m.Kubectl(t, "delete", "pod", pod, "--timeout=1m") })
	if r := m.Try(nil, "kubectl", "--", "wait", "--for=condition=Ready", "--timeout=1m", "pod/"+pod); r.Code != 0 {
		t.Fatalf("%v\n%s", r.Err(), m.Kubectl(t, "events", "--for=pod/"+pod))
	}
	return pod
}
