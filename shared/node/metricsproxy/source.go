package metricsproxy

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"coven/shared/monitoring"
)

// scrapeTimeout is above any timeout that a scraper is likely to have.
const scrapeTimeout = time.Minute

// Source is a program on this machine that serves /metrics.
type Source struct {
	Job monitoring.Job
	// Address is its HOST:PORT, on loopback.
	Address string
	// Certificate returns what the proxy presents to it. It is nil for a program that serves plain HTTP.
	Certificate func() (*tls.Certificate, error)
}

// KubeProxy is the source that every node has.
var KubeProxy = Source{Job: monitoring.KubeProxy, Address: "127.0.0.1:10249"}

// handler fetches the source's metrics. The proxy's certificate allows far more than that, so
// nothing of the reader's request is passed on but the formats that it accepts.
func (s Source) handler() http.Handler {
	target, transport := url.URL{Scheme: "http", Host: s.Address, Path: "/metrics"}, &http.Transport{IdleConnTimeout: 2 * time.Minute}
	if s.Certificate != nil {
		target.Scheme = "https"
		transport.TLSClientConfig = &tls.Config{
			// The controller manager and the scheduler sign their own certificates. The call stays on loopback, and carries no secret.
			InsecureSkipVerify:   true,
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return s.Certificate() },
		}
	}
	proxy := &httputil.ReverseProxy{
		Transport: transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			out := http.Request{Method: http.MethodGet, URL: new(target), Header: http.Header{
				"Accept": r.In.Header["Accept"], "Accept-Encoding": r.In.Header["Accept-Encoding"],
			}}
			r.Out = out.WithContext(r.In.Context())
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, fmt.Sprintf("cannot get the metrics of %s: %v", s.Job, err), http.StatusBadGateway)
		},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), scrapeTimeout)
		defer cancel()
		proxy.ServeHTTP(w, r.WithContext(ctx))
	})
}
