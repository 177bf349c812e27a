// Package metricsproxy lets the listed readers scrape the programs that serve their metrics only to
// their own machine, or only to a client that could also read their data.
//
// Opening those programs' own ports would restart them. It would also leave kube-proxy's metrics open to
// anyone, and give a scraper of etcd a certificate that reads every key.
package metricsproxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/health"
	"coven/shared/monitoring"
	"coven/shared/pki"
	"coven/shared/relation"
)

const codeNotListening health.Code = "metrics-proxy-down"

// Proxy serves a node's sources over TLS, while the spec lists a reader.
type Proxy struct {
	Port uint16
	Jobs *agent.Jobs
	Log  *slog.Logger
	View func() relation.View
	// Serving returns the proxy's certificate, with the authority that signs the readers' too.
	Serving func() (pki.Credential, error)
	Sources []Source
	// ListsTargets has the proxy serve the cluster's targets as well.
	ListsTargets bool

	// server is nil while the port is closed. It is used under the unit's lock.
	server *agent.Server
	mu     sync.Mutex
	// expiry has, by reader, the end of the certificate that it last came with.
	expiry map[string]time.Time
}

// New makes the proxy of a unit, and registers its metrics.
func New(u *agent.Unit, serving func() (pki.Credential, error), sources ...Source) *Proxy {
	x := &Proxy{
		Port: catalog.ForRole(u.Role).Ports.MetricsProxy, Jobs: u.Jobs, Log: u.Log, View: u.Replica.View,
		Serving: serving, Sources: sources, ListsTargets: u.Role == catalog.Master,
	}
	u.Metrics.Register(x)
	return x
}

// Phase opens and closes the port. It runs even after a phase that failed, which is when metrics are needed most.
func (x *Proxy) Phase() phase.Phase {
	return phase.Phase{
		Name: "metrics-proxy", Summary: "With " + catalog.OptMetricsReaders + ": serve the components' metrics to those readers",
		Run: x.run, NonBlocking: true, Always: true,
	}
}

func (x *Proxy) run(ctx context.Context, p *phase.Pass) error {
	if p.DryRun || p.ByHand {
		return nil
	}
	wanted := len(p.View.Spec.MetricsReaders()) > 0
	if x.server != nil && (!wanted || x.server.Ended()) {
		x.server.Stop()
		x.server = nil
	}
	if !wanted || x.server != nil {
		return nil
	}
	// It listens on every address, as the API server and the kubelet do, so that an address that moves between masters reaches it.
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprintf(":%d", x.Port))
	if err != nil {
		return health.Warning(codeNotListening, "cannot serve the components' metrics: %v", err).WithFix("stop the program that holds port %d", x.Port)
	}
	x.server = x.Jobs.Serve(x.Log, tls.NewListener(l, &tls.Config{GetConfigForClient: x.tlsConfig}), x.handler())
	return nil
}

// tlsConfig reads the certificate for each connection, so that a renewal needs no restart.
func (x *Proxy) tlsConfig(*tls.ClientHelloInfo) (*tls.Config, error) {
	serving, err := x.Serving()
	if err != nil {
		return nil, err
	}
	own, err := serving.TLS()
	if err != nil {
		return nil, err
	}
	// A client with no certificate completes the handshake, so that it can be told what it lacks.
	config := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: own.Certificates, ClientCAs: own.RootCAs, ClientAuth: tls.VerifyClientCertIfGiven}
	for _, suite := range tls.CipherSuites() {
		if slices.Contains(catalog.CipherSuites(), suite.Name) {
			config.CipherSuites = append(config.CipherSuites, suite.ID)
		}
	}
	return config, nil
}

func (x *Proxy) handler() http.Handler {
	mux := http.NewServeMux()
	for _, s := range x.Sources {
		mux.Handle("GET "+s.Job.ProxyPath(), s.handler())
	}
	if x.ListsTargets {
		mux.HandleFunc("GET "+monitoring.TargetsPath, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			// A write fails only if the reader has gone.
			_ = json.NewEncoder(w).Encode(monitoring.Targets(x.View()))
		})
	}
	return x.onlyReaders(mux)
}

// onlyReaders checks each request anew, since a connection may outlive its reader's entry or certificate.
// It needs neither the API nor etcd.
func (x *Proxy) onlyReaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if len(r.TLS.VerifiedChains) == 0 || !x.trusts(r.TLS.PeerCertificates[0]) {
			http.Error(w, "these metrics need a reader's certificate that has not expired, from the cluster's present authority", http.StatusUnauthorized)
			return
		}
		cert := r.TLS.PeerCertificates[0]
		reader, listed := monitoring.ReaderOf(x.View().Ledger, cert.Subject.CommonName)
		if !listed {
			http.Error(w, "the certificate is not that of a reader in "+catalog.OptMetricsReaders, http.StatusForbidden)
			return
		}
		x.mu.Lock()
		if x.expiry == nil {
			x.expiry = map[string]time.Time{}
		}
		x.expiry[reader] = cert.NotAfter
		x.mu.Unlock()
		next.ServeHTTP(w, r)
	})
}

// trusts verifies a client's certificate again, since the authority may have been rotated after the handshake.
func (x *Proxy) trusts(cert *x509.Certificate) bool {
	serving, err := x.Serving()
	if err != nil {
		return false
	}
	trust, err := pki.AnonymousTLS(serving.CA)
	if err == nil {
		_, err = cert.Verify(x509.VerifyOptions{Roots: trust.RootCAs, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	}
	return err == nil
}

var readerExpiry = prometheus.NewDesc("coven_metrics_reader_expiry_timestamp_seconds",
	"When the certificate expires that a reader of the metrics last came with.", []string{"reader"}, nil)

// Describe implements prometheus.Collector.
func (*Proxy) Describe(out chan<- *prometheus.Desc) { out <- readerExpiry }

// Collect implements prometheus.Collector. Nothing renews a reader's certificate, so an alert must tell of its end.
func (x *Proxy) Collect(out chan<- prometheus.Metric) {
	readers := x.View().Spec.MetricsReaders()
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, reader := range readers {
		if at, seen := x.expiry[reader]; seen {
			out <- prometheus.MustNewConstMetric(readerExpiry, prometheus.GaugeValue, float64(at.Unix()), reader)
		}
	}
}
