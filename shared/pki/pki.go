// Package pki handles Kubernetes credentials: keys, certificates and kubeconfigs.
package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	clientcmd "k8s.io/client-go/tools/clientcmd/api/v1"
	"sigs.k8s.io/yaml"
)

// ServerName is a name in every API server's certificate, whatever its address.
const ServerName = "kubernetes"

// Credential is a key, its certificate and their authority, in PEM.
type Credential struct {
	Key         string `json:"key"`
	Certificate string `json:"certificate"`
	CA          string `json:"ca"`
}

// NewKey makes a key pair: the private half in PEM, the public in PKIX DER.
func NewKey() (private string, public []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", nil, fmt.Errorf("cannot make a key: %w", err)
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err == nil {
		public, err = x509.MarshalPKIXPublicKey(key.Public())
	}
	if err != nil {
		return "", nil, fmt.Errorf("cannot encode a key: %w", err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})), public, nil
}

// Parse reads the first certificate of PEM text.
func Parse(text string) (*x509.Certificate, error) {
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			return x509.ParseCertificate(block.Bytes)
		}
	}
	return nil, errors.New("there is no certificate in PEM")
}

// Backdate is how long before its creation a certificate becomes valid, to allow for clock skew. kubeadm uses the same.
const Backdate = 5 * time.Minute

// LifeUsed is the fraction of a certificate's lifetime that has passed.
func LifeUsed(cert *x509.Certificate, now time.Time) float64 {
	made := cert.NotBefore.Add(Backdate)
	return float64(now.Sub(made)) / float64(max(cert.NotAfter.Sub(made), 1))
}

// RenewalDue reports whether two thirds of a certificate's lifetime have passed.
func RenewalDue(cert *x509.Certificate, now time.Time) bool { return LifeUsed(cert, now) > 2.0/3 }

// NearExpiry reports whether a certificate is overdue for renewal: past 80% of its life, or 90% for a CA.
func NearExpiry(cert *x509.Certificate, now time.Time) bool {
	return LifeUsed(cert, now) > 0.9 || !cert.IsCA && LifeUsed(cert, now) > 0.8
}

// Premature reports whether a certificate is not valid for another hour or more, which means that the signer's
// clock was far ahead.
func Premature(cert *x509.Certificate, now time.Time) bool {
	return cert.NotBefore.Sub(now) > time.Hour
}

// AnonymousTLS is the TLS configuration of a client of the API servers that presents no certificate.
func AnonymousTLS(ca string) (*tls.Config, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(ca)) {
		return nil, errors.New("cannot read the CA certificate")
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots, ServerName: ServerName}, nil
}

// TLS is the configuration of a client of the API servers that presents c.
func (c Credential) TLS() (*tls.Config, error) {
	config, err := AnonymousTLS(c.CA)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair([]byte(c.Certificate), []byte(c.Key))
	if err != nil {
		return nil, fmt.Errorf("cannot read the client certificate: %w", err)
	}
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}

// RandomBytes returns the bytes of a new key or identifier.
func RandomBytes(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.Read(data) // It is documented never to fail.
	return data
}

// Kubeconfig renders a kubeconfig whose cluster, user and context are all
// called name. server is HOST:PORT.
func (c Credential) Kubeconfig(name, server string) ([]byte, error) {
	return c.kubeconfig(name, name, clientcmd.Cluster{Server: "https://" + server})
}

// KubeconfigVia is Kubeconfig for a balancer that the API servers'
// certificates do not name.
func (c Credential) KubeconfigVia(name, balancer string) ([]byte, error) {
	// The cluster gets another name than the context. If they are equal, upstream's tests drop tls-server-name.
	return c.kubeconfig(name, "coven-"+name, clientcmd.Cluster{Server: "https://" + balancer, TLSServerName: ServerName})
}

func (c Credential) kubeconfig(name, clusterName string, cluster clientcmd.Cluster) ([]byte, error) {
	cluster.CertificateAuthorityData = []byte(c.CA)
	user := clientcmd.AuthInfo{ClientCertificateData: []byte(c.Certificate), ClientKeyData: []byte(c.Key)}
	data, err := yaml.Marshal(clientcmd.Config{
		APIVersion:     "v1",
		Kind:           "Config",
		Clusters:       []clientcmd.NamedCluster{{Name: clusterName, Cluster: cluster}},
		AuthInfos:      []clientcmd.NamedAuthInfo{{Name: name, AuthInfo: user}},
		Contexts:       []clientcmd.NamedContext{{Name: name, Context: clientcmd.Context{Cluster: clusterName, AuthInfo: name}}},
		CurrentContext: name,
	})
	if err != nil {
		return nil, fmt.Errorf("cannot render a kubeconfig: %w", err)
	}
	return data, nil
}
