package rotation

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"

	"coven/master-agent/internal/authority"
	"coven/master-agent/internal/etcd"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/pki"
)

// rewriteFor bounds the time that one round spends on Secrets, so that the leader's other duties go on.
const rewriteFor = 5 * time.Second

// Data is the Cluster of a real API.
type Data struct {
	Kube kubernetes.Interface
	Ring authority.Keyring
	// Secrets reads a page of them from etcd, since the API does not tell which key one is under.
	Secrets func(ctx context.Context, after string) ([]etcd.StoredSecret, error)

	// Restart replaces the add-ons' pods.
	Restart func(ctx context.Context, occasion string) error

	// scan is how far the present pass over the Secrets has come.
	scan struct {
		key, after string
		rewrote    int
	}
}

// Switch implements Cluster.
func (d *Data) Switch(ctx context.Context, state ledger.KeyState, r ledger.Rotation) error {
	a, err := d.Ring.At(state)
	if err == nil && r.Kinds.Has(catalog.SecretsKey) {
		err = d.rewriteSecrets(ctx, a.Encryption[0])
	}
	// A forced rotation waits for no controller.
	unlessForced := func(err error) error {
		if _, pending := errors.AsType[Pending](err); pending && r.Force {
			return nil
		}
		return err
	}
	if err == nil && r.Kinds.Has(catalog.ServiceAccountKey) {
		err = unlessForced(d.reissueTokens(ctx, state))
	}
	if err == nil && r.Kinds.Has(catalog.KubernetesCA) {
		err = unlessForced(d.publish(ctx, a.Kubernetes.Certificate))
	}
	return err
}

// RestartAddons implements Cluster.
func (d *Data) RestartAddons(ctx context.Context, state ledger.KeyState, occasion time.Time) error {
	a, err := d.Ring.At(state)
	if err == nil {
		err = d.publish(ctx, a.Kubernetes.Certificate)
	}
	if err != nil {
		return err
	}
	return d.Restart(ctx, occasion.UTC().Format(time.RFC3339))
}

// rewriteSecrets ends with a whole pass over etcd that finds every Secret under the key.
func (d *Data) rewriteSecrets(ctx context.Context, key authority.EncryptionKey) error {
	s := &d.scan
	if s.key != key.Name {
		s.key, s.after, s.rewrote = key.Name, "", 0
	}
	for began := time.Now(); time.Since(began) < rewriteFor; {
		page, err := d.Secrets(ctx, s.after)
		if err != nil {
			return fmt.Errorf("cannot read the Secrets in etcd: %w", err)
		}
		if len(page) == 0 {
			clean := s.rewrote == 0
			if s.after, s.rewrote = "", 0; clean {
				return nil
			}
		}
		for _, secret := range page {
			if !key.Encrypts(secret.Value) {
				// The API server stores an unchanged object again if it was under another key.
				namespace, name, _ := strings.Cut(secret.Path, "/")
				if err := d.patchSecret(ctx, namespace, name, []byte("{}")); err != nil {
					return fmt.Errorf("cannot write Secret %s under the new key: %w", secret.Path, err)
				}
				s.rewrote++
			}
			s.after = secret.Path
		}
	}
	return Pending("writing the Secrets under the new key, now at " + s.after)
}

func (d *Data) patchSecret(ctx context.Context, namespace, name string, patch []byte) error {
	_, err := d.Kube.CoreV1().Secrets(namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// eachTokenSecret visits the Secrets in which Kubernetes keeps a token that never expires.
func eachTokenSecret(ctx context.Context, client kubernetes.Interface, visit func(*corev1.Secret) error) error {
	list := pager.New(func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
		return client.CoreV1().Secrets("").List(ctx, o)
	})
	return list.EachListItem(ctx, metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeServiceAccountToken)}, func(o runtime.Object) error {
		return visit(o.(*corev1.Secret))
	})
}

// reissueTokens takes the tokens of other keys out of their Secrets. The controller manager then puts new ones in.
func (d *Data) reissueTokens(ctx context.Context, state ledger.KeyState) error {
	present, err := d.Ring.TokenKeyID(state.Keys[catalog.ServiceAccountKey].Use)
	if err != nil {
		return err
	}
	var pending []string
	err = eachTokenSecret(ctx, d.Kube, func(s *corev1.Secret) error {
		token := string(s.Data[corev1.ServiceAccountTokenKey])
		if pki.SignedWith(token) == present || isFrozen(s.Immutable, s.ObjectMeta) {
			return nil
		}
		if pending = append(pending, s.Namespace+"/"+s.Name); token == "" {
			return nil
		}
		if err := d.patchSecret(ctx, s.Namespace, s.Name, []byte(`{"data": {"token": null}}`)); err != nil {
			return fmt.Errorf("cannot replace the token in Secret %s/%s: %w", s.Namespace, s.Name, err)
		}
		return nil
	})
	if err == nil && len(pending) > 0 {
		err = Pending("waiting for a new token in Secret " + pending[0])
	}
	return err
}

// isFrozen reports whether no controller will update an object. Anyone who may edit in a namespace can make one, so none may hold up a rotation.
func isFrozen(immutable *bool, meta metav1.ObjectMeta) bool {
	return immutable != nil && *immutable || meta.DeletionTimestamp != nil
}

// publish is pending until every namespace offers its pods an authority. The controller manager does that.
func (d *Data) publish(ctx context.Context, certificate string) error {
	published, err := d.Kube.CoreV1().ConfigMaps("").List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=kube-root-ca.crt"})
	if err != nil {
		return fmt.Errorf("cannot list the namespaces' authorities: %w", err)
	}
	for _, c := range published.Items {
		if strings.Contains(c.Data["ca.crt"], certificate) || c.DeletionTimestamp != nil {
			continue
		}
		// The controller makes it again.
		if isFrozen(c.Immutable, c.ObjectMeta) {
			if err := d.Kube.CoreV1().ConfigMaps(c.Namespace).Delete(ctx, c.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
				return fmt.Errorf("cannot replace ConfigMap %s/%s: %w", c.Namespace, c.Name, err)
			}
		}
		return Pending("waiting for the new authority in ConfigMap " + c.Namespace + "/" + c.Name)
	}
	return nil
}

// Retire implements Cluster. The API servers only ever add to the authorities that they publish for
// aggregated APIs and the scheduler, which would go on accepting the old ones.
func (d *Data) Retire(ctx context.Context, state ledger.KeyState, kinds catalog.KeyKinds) error {
	if !kinds.Has(catalog.KubernetesCA, catalog.FrontProxyCA) {
		return nil
	}
	a, err := d.Ring.At(state)
	if err != nil {
		return err
	}
	// A map of strings always marshals.
	patch, _ := json.Marshal(map[string]map[string]string{"data": {"client-ca-file": a.Kubernetes.PEM, "requestheader-client-ca-file": a.FrontProxy.PEM}})
	_, err = d.Kube.CoreV1().ConfigMaps(metav1.NamespaceSystem).Patch(ctx, etcd.TrustConfigMap, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("cannot take the old authorities out of ConfigMap %s: %w", etcd.TrustConfigMap, err)
	}
	return nil
}
