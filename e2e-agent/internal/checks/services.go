package checks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const servicePort = 80

// service is the Service in front of the pods of all nodes.
type service struct {
	address  string
	nodePort int32
}

func (r *run) makeService(ctx context.Context) error {
	api := r.client.CoreV1().Services(r.namespace)
	s, err := api.Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: probeApp},
		Spec: corev1.ServiceSpec{
			Type:     corev1.ServiceTypeNodePort,
			Selector: map[string]string{appLabel: probeApp},
			Ports:    []corev1.ServicePort{{Port: servicePort, TargetPort: intstr.FromInt32(toolboxPort)}},
		},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		s, err = api.Get(ctx, probeApp, metav1.GetOptions{})
	}
	if err != nil {
		return fmt.Errorf("cannot create a Service: %w", err)
	}
	if len(s.Spec.Ports) == 0 {
		return errors.New("cannot create a Service: its port was removed on admission")
	}
	r.service = service{address: s.Spec.ClusterIP, nodePort: s.Spec.Ports[0].NodePort}
	return nil
}

func (r *run) callClusterIP(ctx context.Context, p pod) error {
	return r.callService(ctx, p, hostPort(r.service.address, servicePort))
}

// callNodePort calls a node's port from outside the cluster, and from the pod of
// the next node.
func (r *run) callNodePort(ctx context.Context, p pod) error {
	target := hostPort(p.node.address, r.service.nodePort)
	body, err := r.remote.get(ctx, "http://"+target)
	if err == nil {
		err = r.isBackend(target, body)
	}
	if err != nil {
		return fmt.Errorf("from the e2e machine: %w", err)
	}
	from := r.pods[(slices.Index(r.pods, p)+1)%len(r.pods)]
	if err := r.callService(ctx, from, target); err != nil {
		return fmt.Errorf("from a pod on %s: %w", from.node.name, err)
	}
	return nil
}

func (r *run) callService(ctx context.Context, from pod, target string) error {
	body, err := r.remote.exec(ctx, from, "", "get", "-timeout=2s", "http://"+target)
	if err != nil {
		return err
	}
	return r.isBackend(target, body)
}

func (r *run) isBackend(target, body string) error {
	if !slices.ContainsFunc(r.pods, func(p pod) bool { return strings.TrimSpace(body) == greeting+p.name }) {
		return fmt.Errorf("%s answered %.200q, which is from no pod of the Service", target, body)
	}
	return nil
}

// resolve looks the Service up by its full name and through the pod's search list.
// The Service is new, so no cache can stand in for a DNS server that has lost the API.
func (r *run) resolve(ctx context.Context, p pod) error {
	full := fmt.Sprintf("%s.%s.svc.%s.", probeApp, r.namespace, strings.TrimSuffix(r.DNSDomain, "."))
	for _, name := range []string{full, probeApp} {
		output, err := r.remote.exec(ctx, p, "", "lookup", "-timeout=2s", name)
		if err != nil {
			return fmt.Errorf("cannot resolve %s: %w%s", name, err, r.dnsHint(ctx))
		}
		if answer := oneLine(output); answer != r.service.address {
			return fmt.Errorf("%s resolves to %q, not to %s", name, answer, r.service.address)
		}
	}
	return nil
}

// dnsHint returns a suffix for a failed look-up's error if no DNS pod is ready, and "" otherwise.
func (r *run) dnsHint(ctx context.Context) string {
	list, err := r.client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "k8s-app=kube-dns"})
	switch {
	case err != nil || slices.ContainsFunc(list.Items, podReady):
		return ""
	case len(list.Items) == 0:
		return "; the cluster has no DNS pod"
	}
	return "; " + whyPodNotReady(list.Items[0], r.warnings(ctx, metav1.NamespaceSystem)).Error()
}
