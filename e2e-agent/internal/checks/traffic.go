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
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	// bodySize takes many full packets, so it fails where the MTU is wrong.
	bodySize = 1 << 20
	// answerTimeout is how long a probe waits for a pod that should answer.
	answerTimeout = 2 * time.Second
)

// family picks a pod's address of one IP family.
type family func(pod) string

func ipv4(p pod) string { return p.address }
func ipv6(p pod) string { return p.address6 }

func isIPv6(address string) bool { return strings.Contains(address, ":") }

// podToPod tests every ordered pair of pods, with one exec for each source. A pair
// that has passed is not tested again.
func (ps *probes) podToPod(address family) func(context.Context) error {
	type pair struct{ from, to pod }
	var passed sync.Map
	return forEachPod(func() []pod { return ps.pods }, func(ctx context.Context, from pod) error {
		var others []pod
		var targets []string
		for _, to := range ps.pods {
			if _, done := passed.Load(pair{from, to}); !done && to != from {
				others = append(others, to)
				targets = append(targets, hostPort(address(to), toolboxPort))
			}
		}
		findings, err := probe(ctx, ps.in.remote, from, answerTimeout, bodySize, targets...)
		if err != nil {
			return fmt.Errorf("node %s: %w", from.node.name, err)
		}
		var errs []error
		for i, to := range others {
			if err := findings[i].between(from, to, address); err != nil {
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

func (f probeResult) between(from, to pod, address family) error {
	switch {
	case f.Error != "":
		return errors.New(f.Error)
	case f.Host != to.name:
		return fmt.Errorf("%s answered at %s, in place of pod %s", f.Host, address(to), to.name)
	case f.Client != address(from):
		return fmt.Errorf("the source address %s arrived as %s; pod traffic is masqueraded inside the cluster", address(from), f.Client)
	}
	return nil
}

// probe calls other toolboxes from a pod, and returns a result for each.
func probe(ctx context.Context, remote remote, from pod, timeout time.Duration, size int, targets ...string) ([]probeResult, error) {
	output, err := remote.exec(ctx, from, "", append([]string{"probe", "-timeout=" + timeout.String(), "-bytes=" + strconv.Itoa(size)}, targets...)...)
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

// service is a Service in front of the pods of all nodes.
type service struct {
	name string
	// addresses has a cluster IP for each of the Service's families.
	addresses []string
	nodePort  int32
}

func (w *workspace) makeService(ctx context.Context, name string, families corev1.IPFamilyPolicy) (service, error) {
	api := w.client.CoreV1().Services(w.namespace)
	s, err := api.Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.ServiceSpec{
			Type:           corev1.ServiceTypeNodePort,
			IPFamilyPolicy: &families,
			Selector:       map[string]string{appLabel: probeApp},
			Ports:          []corev1.ServicePort{{Port: servicePort, TargetPort: intstr.FromInt32(toolboxPort)}},
		},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		s, err = api.Get(ctx, name, metav1.GetOptions{})
	}
	if err != nil {
		return service{}, fmt.Errorf("cannot create a Service: %w", err)
	}
	if len(s.Spec.Ports) == 0 {
		return service{}, errors.New("cannot create a Service: its port was removed on admission")
	}
	return service{name: name, addresses: s.Spec.ClusterIPs, nodePort: s.Spec.Ports[0].NodePort}, nil
}

// expose makes the probes' Service.
func (ps *probes) expose(ctx context.Context) (err error) {
	ps.service, err = ps.in.makeService(ctx, probeApp, corev1.IPFamilyPolicySingleStack)
	return err
}

// callClusterIPs calls each of a Service's addresses. It takes a pointer, because checks are built before the Service exists.
func (ps *probes) callClusterIPs(s *service) func(context.Context, pod) error {
	return func(ctx context.Context, p pod) error {
		for _, address := range s.addresses {
			if err := ps.callService(ctx, p, hostPort(address, servicePort)); err != nil {
				return err
			}
		}
		return nil
	}
}

// callNodePort calls a node's port from outside the cluster, and from the pod of
// the next node.
func (ps *probes) callNodePort(ctx context.Context, p pod) error {
	target := hostPort(p.node.address, ps.service.nodePort)
	body, err := ps.in.remote.get(ctx, "http://"+target)
	if err == nil {
		err = ps.isBackend(target, body)
	}
	if err != nil {
		return fmt.Errorf("from the e2e machine: %w", err)
	}
	return ps.callFromNextNode(ctx, p, target)
}

// callFromNextNode calls a Service from the pod that follows p.
func (ps *probes) callFromNextNode(ctx context.Context, p pod, target string) error {
	from := ps.pods[(slices.Index(ps.pods, p)+1)%len(ps.pods)]
	if err := ps.callService(ctx, from, target); err != nil {
		return fmt.Errorf("from a pod on %s: %w", from.node.name, err)
	}
	return nil
}

func (ps *probes) callService(ctx context.Context, from pod, target string) error {
	body, err := ps.in.remote.exec(ctx, from, "", "get", "-timeout=2s", "http://"+target)
	if err != nil {
		return err
	}
	return ps.isBackend(target, body)
}

func (ps *probes) isBackend(target, body string) error {
	if !slices.ContainsFunc(ps.pods, func(p pod) bool { return strings.TrimSpace(body) == greeting+p.name }) {
		return fmt.Errorf("%s answered %.200q, which is from no pod of the Service", target, body)
	}
	return nil
}

// resolve looks the Service up by its full name and through the pod's search list.
// The Service is new, so no cache can stand in for a DNS server that has lost the API.
func (ps *probes) resolve(s *service) func(context.Context, pod) error {
	return func(ctx context.Context, p pod) error {
		full := fmt.Sprintf("%s.%s.svc.%s.", s.name, ps.in.namespace, strings.TrimSuffix(ps.dnsDomain, "."))
		for _, name := range []string{full, s.name} {
			output, err := ps.in.remote.exec(ctx, p, "", "lookup", "-timeout=2s", name)
			if err != nil {
				return fmt.Errorf("cannot resolve %s: %w%s", name, err, ps.in.dnsHint(ctx))
			}
			if !slices.Equal(slices.Sorted(strings.FieldsSeq(output)), slices.Sorted(slices.Values(s.addresses))) {
				return fmt.Errorf("%s resolves to %q, not to %s", name, oneLine(output), strings.Join(s.addresses, " and "))
			}
		}
		return nil
	}
}

// dnsHint returns a suffix for a failed look-up's error if no DNS pod is ready, and "" otherwise.
func (w *workspace) dnsHint(ctx context.Context) string {
	list, err := w.client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "k8s-app=kube-dns"})
	switch {
	case err != nil || slices.ContainsFunc(list.Items, podReady):
		return ""
	case len(list.Items) == 0:
		return "; the cluster has no DNS pod"
	}
	return "; " + whyPodNotReady(list.Items[0], w.warnings(ctx, metav1.NamespaceSystem)).Error()
}
