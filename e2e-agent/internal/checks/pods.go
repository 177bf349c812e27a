package checks

import (
	"context"
	"errors"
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

// wantedPods has a probe for each node, in the order of r.nodes. A lone node gets a second one, so that there
// is still a pair to test. The policy check's server comes last, on the node of the second probe.
func (r *run) wantedPods() (pods []pod) {
	for i := range max(len(r.nodes), 2) {
		pods = append(pods, pod{namespace: r.namespace, name: fmt.Sprintf("%s-%d", probeApp, i), app: probeApp, node: r.nodes[i%len(r.nodes)]})
	}
	if r.NoPolicies == "" {
		pods = append(pods, pod{namespace: r.namespace, name: guardedApp, app: guardedApp, node: pods[1].node})
	}
	return pods
}

// startPods binds the wanted pods to their nodes.
func (r *run) startPods(ctx context.Context) error {
	api := r.client.CoreV1().Pods(r.namespace)
	list, err := api.List(ctx, metav1.ListOptions{LabelSelector: nameLabel})
	if err != nil {
		return fmt.Errorf("cannot list the pods: %w", err)
	}
	var pods []pod
	var waiting []corev1.Pod
	for _, want := range r.wantedPods() {
		at := slices.IndexFunc(list.Items, func(p corev1.Pod) bool { return p.Name == want.name })
		switch {
		case at < 0:
			template := r.template(want.app)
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
				r.guarded = want
			} else {
				pods = append(pods, want)
			}
		}
	}
	if len(waiting) > 0 {
		return r.whyPodsNotReady(ctx, waiting)
	}
	r.pods = pods
	return nil
}

func (r *run) whyPodsNotReady(ctx context.Context, pods []corev1.Pod) error {
	warnings := r.warnings(ctx, r.namespace)
	var errs []error
	for _, p := range pods {
		errs = append(errs, whyPodNotReady(p, warnings))
	}
	return errors.Join(errs...)
}

// template is a toolbox pod that runs on any node, tainted or cordoned, and under
// the strictest pod security level.
func (r *run) template(app string) corev1.PodTemplateSpec {
	// No registry serves the payload's images, so a pull would only hide that one is missing.
	pull := corev1.PullIfNotPresent
	if strings.HasPrefix(r.Image, "localhost/") {
		pull = corev1.PullNever
	}
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{appLabel: app}},
		Spec: corev1.PodSpec{
			Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			AutomountServiceAccountToken:  new(false),
			TerminationGracePeriodSeconds: new(int64(1)),
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot:   new(true),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Containers: []corev1.Container{{
				Name:                     "toolbox",
				Image:                    r.Image,
				ImagePullPolicy:          pull,
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: new(false),
					ReadOnlyRootFilesystem:   new(true),
					Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				},
			}},
		},
	}
}

// These checks cover the streams from the API server through a kubelet to a pod.

// greeting is what a toolbox says before its host name, which is the pod's name.
const greeting = "Hello from "

func (r *run) readLogs(ctx context.Context, p pod) error {
	log, err := r.remote.logs(ctx, p)
	if err != nil {
		return fmt.Errorf("cannot read the log of pod %s: %w", p.name, err)
	}
	if !strings.Contains(log, p.name+" is serving") {
		return fmt.Errorf("the log of pod %s lacks its start line: %.200q", p.name, log)
	}
	return nil
}

func (r *run) echo(ctx context.Context, p pod) error {
	input := p.namespace + "/" + p.name + "\n"
	output, err := r.remote.exec(ctx, p, input, "cat")
	if err != nil {
		return fmt.Errorf("cannot exec in pod %s: %w", p.name, err)
	}
	if output != input {
		return fmt.Errorf("a command in pod %s was given %q and echoed %.200q", p.name, input, output)
	}
	return nil
}

func (r *run) forwardPort(ctx context.Context, p pod) error {
	body, err := r.remote.forward(ctx, p)
	if err != nil {
		return fmt.Errorf("cannot forward a port to pod %s: %w", p.name, err)
	}
	if strings.TrimSpace(body) != greeting+p.name {
		return fmt.Errorf("a port forwarded to pod %s answered %.200q", p.name, body)
	}
	return nil
}
