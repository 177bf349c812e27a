package checks

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	cleanUpTimeout = 30 * time.Second
	// forceAfter is how long to wait before force-deleting pods, whose kubelets may be dead.
	forceAfter = 10 * time.Second
)

func (r *run) cleanUp() func(context.Context) error {
	start := time.Now()
	return func(ctx context.Context) error {
		left, err := r.purge(ctx, r.namespace, time.Since(start) > forceAfter)
		if err == nil && len(left) > 0 {
			err = fmt.Errorf("namespace %s still holds %s", r.namespace, strings.Join(left, ", "))
		}
		if err != nil {
			return fmt.Errorf("%w; to clean up by hand, run kubectl delete namespace %s", err, r.namespace)
		}
		return nil
	}
}

// purge deletes a namespace, and returns the pods and Services that were still in
// it. It deletes those itself, because the namespace controller waits seconds
// before it starts. The namespace goes first, so that no pod can be replaced.
func (r *run) purge(ctx context.Context, namespace string, force bool) (left []string, err error) {
	core := r.client.CoreV1()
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
	errs := []error{unlessGone(r.client.AppsV1().Deployments(namespace).Delete(ctx, deploymentName, metav1.DeleteOptions{}))}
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
