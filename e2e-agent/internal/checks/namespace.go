package checks

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

// makeNamespace makes the Service too, so that kube-proxy and DNS learn of it while
// the pods start.
func (r *run) makeNamespace(ctx context.Context) error {
	host, err := os.Hostname()
	if err != nil {
		return fmt.Errorf("cannot read the host name: %w", err)
	}
	if err := r.deleteAbandoned(ctx, host); err != nil {
		return err
	}
	// No run lasts longer than all its checks in a row.
	expiry := time.Now().Add(time.Duration(len(r.checks()))*r.CheckTimeout + cleanUpTimeout)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name:        r.namespace,
		Labels:      map[string]string{ownerLabel: owner},
		Annotations: map[string]string{hostAnnotation: host, processAnnotation: process, expiryAnnotation: expiry.UTC().Format(time.RFC3339)},
	}}
	// A call that fails may still have made the namespace.
	r.namespaceStarted = true
	if _, err := r.client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); unlessExists(err) != nil {
		return fmt.Errorf("cannot create namespace %s: %w", r.namespace, err)
	}
	// Pods are refused until this account exists, and its controller may be slow or broken.
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	if _, err := r.client.CoreV1().ServiceAccounts(r.namespace).Create(ctx, account, metav1.CreateOptions{}); unlessExists(err) != nil {
		return fmt.Errorf("cannot create a service account: %w", err)
	}
	return r.makeService(ctx)
}

// deleteAbandoned deletes the namespaces of killed runs. It does not wait for their pods, which may be on a dead node.
func (r *run) deleteAbandoned(ctx context.Context, host string) error {
	list, err := r.client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: ownerLabel + "=" + owner})
	if err != nil {
		return fmt.Errorf("cannot list the namespaces: %w", err)
	}
	var errs []error
	for _, namespace := range list.Items {
		if !abandoned(namespace, host, time.Now()) {
			continue
		}
		if namespace.DeletionTimestamp == nil {
			r.logf("namespace: deleting %s, which an earlier run left", namespace.Name)
		}
		_, err := r.purge(ctx, namespace.Name, true)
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
