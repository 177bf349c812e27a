package checks

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	appLabel    = "app"
	probeApp    = "probe"
	toolbox     = "/toolbox"
	toolboxPort = 8080
	// nameLabel holds a pod's name, so that a policy can select one pod.
	nameLabel = "pod"
)

// pod is a running toolbox. Its address6 is empty unless it has an IPv6 address.
type pod struct {
	namespace, name, app string
	address, address6    string
	node                 node
}

// addresses lists one address for each of the pod's families.
func (p pod) addresses() []string {
	if p.address6 == "" {
		return []string{p.address}
	}
	return []string{p.address, p.address6}
}

// probes are a toolbox pod on each node, and a Service in front of them. The checks of the network call from and to them.
type probes struct {
	in        *workspace
	nodes     *nodeSet
	dnsDomain string
	// withGuarded adds the policy check's server.
	withGuarded bool

	// Each of these is set by one check, and read only by those that need it.
	pods    []pod
	guarded pod
	service service
}

// wantedPods has a probe for each node, in the order of the nodes. A lone node gets a second one, so that there
// is still a pair to test. The policy check's server comes last, on the node of the second probe.
func (ps *probes) wantedPods() (pods []pod) {
	for i := range max(len(ps.nodes.ready), 2) {
		pods = append(pods, pod{namespace: ps.in.namespace, name: fmt.Sprintf("%s-%d", probeApp, i), app: probeApp, node: ps.nodes.ready[i%len(ps.nodes.ready)]})
	}
	if ps.withGuarded {
		pods = append(pods, pod{namespace: ps.in.namespace, name: guardedApp, app: guardedApp, node: pods[1].node})
	}
	return pods
}

// startPods binds the wanted pods to their nodes.
func (ps *probes) startPods(ctx context.Context) error {
	api := ps.in.client.CoreV1().Pods(ps.in.namespace)
	list, err := api.List(ctx, metav1.ListOptions{LabelSelector: nameLabel})
	if err != nil {
		return fmt.Errorf("cannot list the pods: %w", err)
	}
	var pods []pod
	var waiting []corev1.Pod
	for _, want := range ps.wantedPods() {
		at := slices.IndexFunc(list.Items, func(p corev1.Pod) bool { return p.Name == want.name })
		switch {
		case at < 0:
			template := ps.in.template(want.app)
			p := corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
			p.Name, p.Labels[nameLabel], p.Spec.NodeName = want.name, want.name, want.node.name
			if _, err := api.Create(ctx, &p, metav1.CreateOptions{}); unlessExists(err) != nil {
				return fmt.Errorf("cannot create a pod on node %s: %w", want.node.name, err)
			}
			waiting = append(waiting, p)
		case !podReady(list.Items[at]) || list.Items[at].Status.PodIP == "":
			waiting = append(waiting, list.Items[at])
		default:
			status := list.Items[at].Status
			want.address = status.PodIP
			for _, a := range status.PodIPs {
				if isIPv6(a.IP) {
					want.address6 = a.IP
				}
			}
			if want.app == guardedApp {
				ps.guarded = want
			} else {
				pods = append(pods, want)
			}
		}
	}
	if len(waiting) > 0 {
		return ps.in.whyPodsNotReady(ctx, waiting)
	}
	ps.pods = pods
	return nil
}

// onEveryNode returns a try function that tests the pod of each node. A retry tests only those that failed.
func (ps *probes) onEveryNode(test func(context.Context, pod) error) func(context.Context) error {
	return forEachPod(func() []pod { return ps.pods[:len(ps.nodes.ready)] }, func(ctx context.Context, p pod) error {
		if err := test(ctx, p); err != nil {
			return fmt.Errorf("node %s: %w", p.node.name, err)
		}
		return nil
	})
}

// These checks cover the streams from the API server through a kubelet to a pod.

// greeting is what a toolbox says before its host name, which is the pod's name.
const greeting = "Hello from "

func (ps *probes) readLogs(ctx context.Context, p pod) error {
	log, err := ps.in.remote.logs(ctx, p)
	if err != nil {
		return fmt.Errorf("cannot read the log of pod %s: %w", p.name, err)
	}
	if !strings.Contains(log, p.name+" is serving") {
		return fmt.Errorf("the log of pod %s lacks its start line: %.200q", p.name, log)
	}
	return nil
}

func (ps *probes) echo(ctx context.Context, p pod) error {
	input := p.namespace + "/" + p.name + "\n"
	output, err := ps.in.remote.exec(ctx, p, input, "cat")
	if err != nil {
		return fmt.Errorf("cannot exec in pod %s: %w", p.name, err)
	}
	if output != input {
		return fmt.Errorf("a command in pod %s was given %q and echoed %.200q", p.name, input, output)
	}
	return nil
}

func (ps *probes) forwardPort(ctx context.Context, p pod) error {
	body, err := ps.in.remote.forward(ctx, p)
	if err != nil {
		return fmt.Errorf("cannot forward a port to pod %s: %w", p.name, err)
	}
	if strings.TrimSpace(body) != greeting+p.name {
		return fmt.Errorf("a port forwarded to pod %s answered %.200q", p.name, body)
	}
	return nil
}
