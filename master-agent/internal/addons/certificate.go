package addons

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"coven/master-agent/internal/authority"
	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/shared/pki"
	"coven/shared/render"
)

// certify keeps a serving certificate from the cluster's authority in the add-on's Secret, if it has one.
func certify(ctx context.Context, keys *secrets.Keys, a render.Addon, change kube.Changer) error {
	for _, o := range a.Rendered {
		if a.Certificate == nil || o.GetKind() != "Secret" || o.GetName() != a.Certificate.Secret {
			continue
		}
		host, issuer := a.Certificate.Service+"."+o.GetNamespace()+".svc", keys.Authority().Kubernetes
		client := keys.Kube.Typed().CoreV1().Secrets(o.GetNamespace())
		live, err := client.Get(ctx, o.GetName(), metav1.GetOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("cannot read %s: %w", kube.Describe(o), err)
		}
		if err == nil && serves(live.Data[corev1.TLSCertKey], live.Data[corev1.TLSPrivateKeyKey], issuer.Certificate, host, time.Now()) {
			continue
		}
		return change("issue a certificate for "+host, func() error {
			c, err := issuer.Credential(authority.Subject{User: host, Host: host}, authority.Life)
			if err != nil {
				return err
			}
			data := map[string][]byte{corev1.TLSCertKey: []byte(c.Certificate), corev1.TLSPrivateKeyKey: []byte(c.Key)}
			_, err = client.Apply(ctx, applycorev1.Secret(o.GetName(), o.GetNamespace()).WithData(data), metav1.ApplyOptions{FieldManager: kube.CertificateManager, Force: true})
			return err
		})
	}
	return nil
}

// serves reports whether a certificate and its key are good for the host, and need no renewal yet.
func serves(certificate, key []byte, ca, host string, now time.Time) bool {
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return false
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(ca))
	_, err = pair.Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: roots, CurrentTime: now})
	return err == nil && !pki.RenewalDue(pair.Leaf, now)
}
