package checks

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

const (
	owner      = "coven-e2e"
	ownerLabel = "app.kubernetes.io/managed-by"
	// These annotations tell a killed run's namespace from that of a run in progress.
	hostAnnotation    = "coven/host"
	processAnnotation = "coven/process"
	expiryAnnotation  = "coven/expires"
)

// process names this process. Its PID would not do: that may repeat after a reboot.
var process = rand.Text()

// namespaceOwner makes a run's namespace, and deletes it and those of killed runs.
type namespaceOwner struct {
	in *workspace
	// lifetime is the longest that the run can take.
	lifetime time.Duration
	// level is the namespace's Pod Security level. If it is empty, the cluster's default holds.
	level string
	// started says that the namespace may exist.
	started bool
}

// InNamespace runs use with a new namespace that has the cluster's default Pod Security level. The namespace
// is deleted afterwards, or by a later run if this one is killed.
func InNamespace(ctx context.Context, client kubernetes.Interface, use func(namespace string) error) error {
	o := &namespaceOwner{in: &workspace{client: client, namespace: newNamespaceName()}, lifetime: time.Hour}
	err := o.create(ctx)
	if err == nil {
		err = use(o.in.namespace)
	}
	if o.started {
		err = errors.Join(err, retry(context.WithoutCancel(ctx), cleanUpTimeout, o.cleanUp(), func(error) {}))
	}
	return err
}

func (o *namespaceOwner) create(ctx context.Context) error {
	host, err := os.Hostname()
	if err != nil {
		return fmt.Errorf("cannot read the host name: %w", err)
	}
	if err := o.deleteAbandoned(ctx, host); err != nil {
		return err
	}
	expiry := time.Now().Add(o.lifetime)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name:        o.in.namespace,
		Labels:      map[string]string{ownerLabel: owner},
		Annotations: map[string]string{hostAnnotation: host, processAnnotation: process, expiryAnnotation: expiry.UTC().Format(time.RFC3339)},
	}}
	if o.level != "" {
		for _, mode := range []string{"enforce", "warn", "audit"} {
			namespace.Labels["pod-security.kubernetes.io/"+mode] = o.level
		}
	}
	// A call that fails may still have made the namespace.
	o.started = true
	if _, err := o.in.client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); unlessExists(err) != nil {
		return fmt.Errorf("cannot create namespace %s: %w", o.in.namespace, err)
	}
	// Pods are refused until this account exists, and its controller may be slow or broken.
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	if _, err := o.in.client.CoreV1().ServiceAccounts(o.in.namespace).Create(ctx, account, metav1.CreateOptions{}); unlessExists(err) != nil {
		return fmt.Errorf("cannot create a service account: %w", err)
	}
	return nil
}

// deleteAbandoned deletes the namespaces of killed runs. It does not wait for their pods, which may be on a dead node.
func (o *namespaceOwner) deleteAbandoned(ctx context.Context, host string) error {
	list, err := o.in.client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: ownerLabel + "=" + owner})
	if err != nil {
		return fmt.Errorf("cannot list the namespaces: %w", err)
	}
	var errs []error
	for _, namespace := range list.Items {
		if !abandoned(namespace, host, time.Now()) {
			continue
		}
		if namespace.DeletionTimestamp == nil {
			o.in.logf("namespace: deleting %s, which an earlier run left", namespace.Name)
		}
		_, err := o.purge(ctx, namespace.Name, true)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// abandoned reports whether a namespace's run is over: it has expired, or another process on this machine made it.
// A machine runs one e2e agent at a time.
func abandoned(namespace corev1.Namespace, host string, now time.Time) bool {
	notes := namespace.Annotations
	expiry, err := time.Parse(time.RFC3339, notes[expiryAnnotation])
	return err != nil || now.After(expiry) || notes[hostAnnotation] == host && notes[processAnnotation] != process
}

func unlessExists(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

const (
	cleanUpTimeout = 30 * time.Second
	// forceAfter is how long to wait before force-deleting pods, whose kubelets may be dead.
	forceAfter = 10 * time.Second
)

func (o *namespaceOwner) cleanUp() func(context.Context) error {
	start := time.Now()
	return func(ctx context.Context) error {
		left, err := o.purge(ctx, o.in.namespace, time.Since(start) > forceAfter)
		if err == nil && len(left) > 0 {
			err = fmt.Errorf("namespace %s still holds %s", o.in.namespace, strings.Join(left, ", "))
		}
		if err != nil {
			return fmt.Errorf("%w; to clean up by hand, run kubectl delete namespace %s", err, o.in.namespace)
		}
		return nil
	}
}

// purge deletes a namespace, and returns the pods and Services that were still in
// it. It deletes those itself, because the namespace controller waits seconds
// before it starts. The namespace goes first, so that no pod can be replaced.
func (o *namespaceOwner) purge(ctx context.Context, namespace string, force bool) (left []string, err error) {
	core := o.in.client.CoreV1()
	// A conflict means that the namespace is already terminating.
	if err := core.Namespaces().Delete(ctx, namespace, metav1.DeleteOptions{}); unlessGone(err) != nil && !apierrors.IsConflict(err) {
		return nil, fmt.Errorf("cannot delete namespace %s: %w", namespace, err)
	}
	services, err := core.Services(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot list the Services of namespace %s: %w", namespace, err)
	}
	pods, err := core.Pods(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot list the pods of namespace %s: %w", namespace, err)
	}
	errs := []error{unlessGone(o.in.client.AppsV1().Deployments(namespace).Delete(ctx, deploymentName, metav1.DeleteOptions{}))}
	for _, s := range services.Items {
		left = append(left, "Service "+s.Name)
		errs = append(errs, unlessGone(core.Services(namespace).Delete(ctx, s.Name, metav1.DeleteOptions{})))
	}
	var options metav1.DeleteOptions
	if force {
		options.GracePeriodSeconds = new(int64(0))
	}
	for _, p := range pods.Items {
		left = append(left, "pod "+p.Name)
		if force || p.DeletionTimestamp == nil {
			errs = append(errs, unlessGone(core.Pods(namespace).Delete(ctx, p.Name, options)))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("cannot empty namespace %s: %w", namespace, err)
	}
	return left, nil
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
