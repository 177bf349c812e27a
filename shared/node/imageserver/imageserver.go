// Package imageserver answers a container runtime's pulls of the payload's images.
//
// Those images are imported, and are in no registry. Yet a pod may be made to
// pull them, as the admission plugin AlwaysPullImages does. The server is a
// registry that confirms what the runtime already holds. It serves only
// manifests, since the runtime has the layers.
package imageserver

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	"coven/shared/payload"
)

// Manifest is the document that an image's name stands for.
type Manifest struct {
	MediaType, Digest string
	Content           []byte
}

// ErrNotFound is what a Finder returns for an image that the runtime lacks.
var ErrNotFound = errors.New("this node has no such image")

// Finder looks an image up by its full name.
type Finder func(ctx context.Context, name string) (Manifest, error)

// Handler serves the manifests of the images under payload.Repository.
func Handler(find Finder) http.Handler {
	mux := http.NewServeMux()
	repository := path.Base(payload.Repository)
	mux.HandleFunc("GET /v2/"+repository+"/{image}/manifests/{reference}", func(w http.ResponseWriter, r *http.Request) {
		separator := ":"
		if strings.Contains(r.PathValue("reference"), ":") {
			separator = "@"
		}
		m, err := find(r.Context(), payload.Repository+"/"+r.PathValue("image")+separator+r.PathValue("reference"))
		switch {
		case errors.Is(err, ErrNotFound):
			http.Error(w, err.Error(), http.StatusNotFound)
		case err != nil:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		default:
			w.Header().Set("Content-Type", m.MediaType)
			w.Header().Set("Content-Length", strconv.Itoa(len(m.Content)))
			w.Header().Set("Docker-Content-Digest", m.Digest)
			// A failed write means that the runtime hung up, and it will try again.
			_, _ = w.Write(m.Content)
		}
	})
	return mux
}

// Serve answers on l until ctx ends. It makes a key that never leaves memory, and
// first hands the certificate to publish. A runtime that is given this certificate
// cannot be misled by another program that takes the port.
func Serve(ctx context.Context, l net.Listener, find Finder, publish func(certificate []byte) error) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	// The certificate lasts as long as the process, whatever the clock says.
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Coven's image server"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC),
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return err
	}
	if err := publish(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})); err != nil {
		return err
	}
	server := &http.Server{
		Handler: Handler(find), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute,
		TLSConfig: &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}}},
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ServeTLS(l, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
