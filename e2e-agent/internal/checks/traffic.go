package checks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// bodySize takes many full packets, so it fails where the MTU is wrong.
const bodySize = 1 << 20

// podToPod tests every ordered pair of pods, with one exec for each source. A pair
// that has passed is not tested again.
func (r *run) podToPod() func(context.Context) error {
	type pair struct{ from, to pod }
	var passed sync.Map
	return forEachPod(func() []pod { return r.pods }, func(ctx context.Context, from pod) error {
		var others []pod
		var targets []string
		for _, to := range r.pods {
			if _, done := passed.Load(pair{from, to}); !done && to != from {
				others = append(others, to)
				targets = append(targets, hostPort(to.address, toolboxPort))
			}
		}
		findings, err := r.probe(ctx, from, bodySize, targets...)
		if err != nil {
			return fmt.Errorf("node %s: %w", from.node.name, err)
		}
		var errs []error
		for i, to := range others {
			if err := findings[i].between(from, to); err != nil {
				errs = append(errs, fmt.Errorf("from %s to %s: %w", from.node.name, to.node.name, err))
			} else {
				passed.Store(pair{from, to}, true)
			}
		}
		return errors.Join(errs...)
	})
}

// probeResult is a line of the output of toolbox probe.
type probeResult struct {
	Host   string `json:"host"`
	Client string `json:"client"`
	Error  string `json:"error"`
}

func (f probeResult) between(from, to pod) error {
	switch {
	case f.Error != "":
		return errors.New(f.Error)
	case f.Host != to.name:
		return fmt.Errorf("%s answered at %s, in place of pod %s", f.Host, to.address, to.name)
	case f.Client != from.address:
		return fmt.Errorf("the source address %s arrived as %s; pod traffic is masqueraded inside the cluster", from.address, f.Client)
	}
	return nil
}

// probe calls other toolboxes from a pod, and returns a result for each.
func (r *run) probe(ctx context.Context, from pod, size int, targets ...string) ([]probeResult, error) {
	output, err := r.remote.exec(ctx, from, "", append([]string{"probe", "-timeout=2s", "-bytes=" + strconv.Itoa(size)}, targets...)...)
	if err != nil {
		return nil, fmt.Errorf("cannot probe from pod %s: %w", from.name, err)
	}
	findings := make([]probeResult, len(targets))
	decoder := json.NewDecoder(strings.NewReader(output))
	for i := range findings {
		if err := decoder.Decode(&findings[i]); err != nil {
			return nil, fmt.Errorf("cannot read the findings of pod %s: %w", from.name, err)
		}
	}
	return findings, nil
}

func hostPort(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }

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
