package apiproxy

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"coven/shared/host"
	"coven/shared/pki"
)

// patience only ends a test that has failed; none waits for it to pass.
const patience = 2 * time.Minute

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// rig is a proxy and the authority of its servers.
type rig struct {
	t    *testing.T
	cert tls.Certificate
	ca   string
	path string
	addr string
	stop func()
	// opening is how long the proxy waits for its first ready server.
	opening time.Duration
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{t: t, path: filepath.Join(t.TempDir(), "proxy.json")}
	r.cert, r.ca = selfSigned(t)
	return r
}

func selfSigned(t *testing.T) (tls.Certificate, string) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	check(t, err)
	template := &x509.Certificate{DNSNames: []string{pki.ServerName}, NotAfter: time.Now().Add(24 * time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

type health int32

const (
	ready health = iota
	unready
	hung
)

// server stands in for an API server, and answers with its name.
type server struct {
	addr   netip.AddrPort
	health atomic.Int32
	probes atomic.Int32
}

func (s *server) set(h health) { s.health.Store(int32(h)) }

func (r *rig) server(name string, h health) *server {
	s := &server{}
	s.set(h)
	ts := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Name", name)
		if req.URL.Path != "/readyz" {
			return
		}
		s.probes.Add(1)
		switch health(s.health.Load()) {
		case unready:
			w.WriteHeader(http.StatusServiceUnavailable)
		case hung:
			<-req.Context().Done()
		case ready:
		}
	}))
	ts.TLS = &tls.Config{Certificates: []tls.Certificate{r.cert}}
	ts.Config.ErrorLog = log.New(io.Discard, "", 0)
	ts.StartTLS()
	r.t.Cleanup(ts.Close)
	s.addr = netip.MustParseAddrPort(ts.Listener.Addr().String())
	return s
}

// refusing holds a port without listening on it.
func (r *rig) refusing() *server {
	r.t.Helper()
	loopback := [4]byte{127, 0, 0, 1}
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	check(r.t, err)
	r.t.Cleanup(func() { _ = syscall.Close(fd) })
	check(r.t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: loopback}))
	name, err := syscall.Getsockname(fd)
	check(r.t, err)
	return &server{addr: netip.AddrPortFrom(netip.AddrFrom4(loopback), uint16(name.(*syscall.SockaddrInet4).Port))}
}

// awaitProbes returns when the proxy has acted on n more probes of s.
func (r *rig) awaitProbes(s *server, n int32) {
	r.t.Helper()
	goal := s.probes.Load() + n + 1
	eventually(r.t, "the server is probed", func() bool { return s.probes.Load() >= goal })
}

func (r *rig) configure(ca string, servers ...*server) {
	r.t.Helper()
	config := Config{CA: ca}
	for _, s := range servers {
		config.Backends = append(config.Backends, s.addr)
	}
	check(r.t, host.Save(r.path, config))
}

func (r *rig) start(servers ...*server) {
	r.t.Helper()
	r.configure(r.ca, servers...)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(r.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() {
		done <- (&proxy{log: slog.New(slog.DiscardHandler), dial: dialDirectly}).serve(ctx, l, r.path, r.opening)
	}()
	r.addr = l.Addr().String()
	r.stop = sync.OnceFunc(func() { cancel(); check(r.t, <-done) })
	r.t.Cleanup(r.stop)
}

// client keeps one connection for all its requests, as Kubernetes' clients do.
type client struct{ *tls.Conn }

func (r *rig) dial() client {
	r.t.Helper()
	config, err := pki.AnonymousTLS(r.ca)
	check(r.t, err)
	conn, err := net.Dial("tcp", r.addr)
	check(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	check(r.t, conn.SetDeadline(time.Now().Add(2*patience)))
	return client{tls.Client(conn, config)}
}

// ask returns the name of the server that answers, or "" if none does.
func (c client) ask() string {
	if _, err := io.WriteString(c, "GET / HTTP/1.1\r\nHost: kubernetes\r\n\r\n"); err != nil {
		return ""
	}
	resp, err := http.ReadResponse(bufio.NewReader(c), nil)
	if err != nil {
		return ""
	}
	defer resp.Body.Close()
	return resp.Header.Get("Name")
}

// reach dials until a connection leads to the named server.
func (r *rig) reach(name string) (c client) {
	r.t.Helper()
	eventually(r.t, name+" answers", func() bool {
		if c = r.dial(); c.ask() == name {
			return true
		}
		_ = c.Close()
		return false
	})
	return c
}

func (r *rig) awaitCut(c client) {
	r.t.Helper()
	eventually(r.t, "the connection is cut", func() bool { return c.ask() == "" })
}
