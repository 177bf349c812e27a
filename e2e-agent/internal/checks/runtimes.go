package checks

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// runtimeCheck runs a pod with a RuntimeClass, on a node that the scheduler picks.
func runtimeCheck(w *workspace, class string) check {
	name := "runtime-" + class
	return check{name, []string{"nodes", "namespace"}, func(ctx context.Context) error {
		pods, template := w.client.CoreV1().Pods(w.namespace), w.template("runtime")
		p := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
		p.Name, p.Spec.RuntimeClassName = name, &class
		if _, err := pods.Create(ctx, p, metav1.CreateOptions{}); unlessExists(err) != nil {
			return fmt.Errorf("cannot create a pod of RuntimeClass %s: %w", class, err)
		}
		live, err := pods.Get(ctx, name, metav1.GetOptions{})
		if err != nil || podReady(*live) {
			return err
		}
		return w.whyPodsNotReady(ctx, []corev1.Pod{*live})
	}}
}
