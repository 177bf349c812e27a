package inspector

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"slices"
	"testing"
)

// serve starts a server that answers with a status. With no config it speaks plain HTTP.
func serve(t *testing.T, config *tls.Config, status int) netip.AddrPort {
	s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	if s.TLS = config; config == nil {
		s.Start()
	} else {
		s.StartTLS()
	}
	t.Cleanup(s.Close)
	return netip.MustParseAddrPort(s.Listener.Addr().String())
}

func TestAProbeFindsWhatAServerAgreesTo(t *testing.T) {
	modern, cbc := []uint16{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256}, []uint16{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA}
	for _, c := range []struct {
		config *tls.Config
		status int
		want   string
	}{
		{nil, 200, "plain"},
		{&tls.Config{CipherSuites: modern}, 401, ",,[{/pods 401}]"},
		{&tls.Config{CipherSuites: []uint16{tls.TLS_RSA_WITH_AES_128_GCM_SHA256}}, 200, ",TLS_RSA_WITH_AES_128_GCM_SHA256,[{/pods 200}]"},
		{&tls.Config{CipherSuites: cbc, MinVersion: tls.VersionTLS10}, 403, "TLS 1.1,TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA,[{/pods 403}]"},
		{&tls.Config{MinVersion: tls.VersionTLS13, ClientAuth: tls.RequireAnyClientCert}, 200, ",,[{/pods 0}]"},
		// The handshake fails for lack of a certificate, but the cipher was agreed.
		{&tls.Config{CipherSuites: cbc, MaxVersion: tls.VersionTLS12, ClientAuth: tls.RequireAnyClientCert}, 200, ",TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA,[{/pods 0}]"},
	} {
		port, err := probe(t.Context(), serve(t, c.config, c.status), []string{"/pods"})
		got := "plain"
		if port.TLS != nil {
			got = fmt.Sprintf("%s,%s,%v", port.TLS.OldVersion, port.TLS.WeakCipher, port.Answers)
		}
		if err != nil || got != c.want {
			t.Errorf("got %s, %v; want %s", got, err, c.want)
		}
	}
}

func TestAServerThatHangsUpHasNotRefused(t *testing.T) {
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_ = conn.Close()
		}
	}()
	address := netip.MustParseAddrPort(l.Addr().String())
	if _, err := agree(t.Context(), address, &tls.Config{}); err == nil {
		t.Error("the handshake counts as refused")
	}
	if _, err := get(t.Context(), address, "/"); err == nil {
		t.Error("the request counts as refused")
	}
}

func TestAProcessesListenersAreFound(t *testing.T) {
	address := serve(t, nil, http.StatusOK)
	if got, err := listeners(os.Getpid()); err != nil || !slices.Equal(got, []netip.AddrPort{address}) {
		t.Errorf("got %v, %v; want %v", got, err, address)
	}
}
