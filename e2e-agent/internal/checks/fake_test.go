package checks

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
)

const (
	clusterIP  = "10.152.183.7"
	clusterIP6 = "fd00:98::7"
)

var readyPod = corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}

// cluster is a healthy cluster, until a test sets one of its faults.
type cluster struct {
	*fake.Clientset
	t      *testing.T
	config Config
	probes atomic.Int32

	// podStatus replaces the status of the pods on node n1.
	podStatus *corev1.PodStatus
	// path may spoil what a probe finds.
	path func(from, to string, f *probeResult)
	// stuckRevision is a revision that never rolls out.
	stuckRevision string
	// admits replaces the enforcement of a policy that selects the pod to.
	admits func(policy *networkingv1.NetworkPolicy, from pod, to string) bool
	// unreachable starts the addresses at which nothing answers.
	unreachable string
	// ipv4Only is a node whose pods get no IPv6 address.
	ipv4Only string
	// answer replaces what every server and stream answers.
	answer              string
	dnsError, readyzErr error
	disks               disks
}

func newCluster(t *testing.T, size int) *cluster {
	c := &cluster{Clientset: fake.NewSimpleClientset(), t: t, admits: enforce}
	c.config = Config{Image: "localhost/toolbox", DNSDomain: "cluster.local", CheckTimeout: time.Minute}
	for i := range size {
		c.addNode(fmt.Sprintf("n%d", i), corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue})
	}
	for _, component := range components {
		c.addStaticPod("n0", component)
	}
	c.PrependReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		if write, ok := action.(clienttesting.CreateAction); ok {
			c.control(write.GetObject())
		}
		return false, nil, nil
	})
	return c
}

// control does the work of the controllers and kubelets on an object being written.
func (c *cluster) control(object runtime.Object) {
	switch o := object.(type) {
	case *corev1.Pod:
		o.Status = readyPod
		o.Status.PodIP = "10.1.0." + strings.TrimPrefix(o.Name, "probe-")
		o.Status.PodIPs = []corev1.PodIP{{IP: o.Status.PodIP}}
		if c.config.DualStack && o.Spec.NodeName != c.ipv4Only {
			o.Status.PodIPs = append(o.Status.PodIPs, corev1.PodIP{IP: "fd00:1::" + strings.TrimPrefix(o.Name, "probe-")})
		}
		if c.podStatus != nil && o.Spec.NodeName == "n1" {
			o.Status = *c.podStatus
		}
	case *corev1.PersistentVolumeClaim:
		c.bind(o)
	case *corev1.Service:
		o.Spec.ClusterIPs, o.Spec.Ports[0].NodePort = []string{clusterIP}, 31000
		if *o.Spec.IPFamilyPolicy == corev1.IPFamilyPolicyRequireDualStack {
			o.Spec.ClusterIPs = append(o.Spec.ClusterIPs, clusterIP6)
		}
	case *appsv1.Deployment:
		o.Generation++
		if o.Spec.Template.Annotations[revisionAnnotation] != c.stuckRevision {
			o.Status = appsv1.DeploymentStatus{ObservedGeneration: o.Generation, Replicas: replicas, UpdatedReplicas: replicas, AvailableReplicas: replicas}
		}
	}
}

func (c *cluster) add(object runtime.Object) {
	if err := c.Tracker().Add(object); err != nil {
		c.t.Error(err)
	}
}

func (c *cluster) addNode(name string, ready corev1.NodeCondition) {
	c.add(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{
		Conditions: []corev1.NodeCondition{ready},
		Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: name + ".test"}, {Type: corev1.NodeInternalIP, Address: "fd00:77::" + name}},
	}})
}

func (c *cluster) addStaticPod(node, component string) {
	c.add(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceSystem, Name: component + "-" + node,
			Labels: map[string]string{"component": component}, Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "x"},
		},
		Spec:   corev1.PodSpec{NodeName: node},
		Status: readyPod,
	})
}

func (c *cluster) ready(context.Context) error { return c.readyzErr }

func (c *cluster) logs(_ context.Context, p pod) (string, error) {
	return cmp.Or(c.answer, p.name+" is serving on [::]:8080\n"), nil
}

func (c *cluster) forward(_ context.Context, p pod) (string, error) {
	return cmp.Or(c.answer, greeting+p.name+"\n"), nil
}

func (c *cluster) get(context.Context, string) (string, error) {
	return cmp.Or(c.answer, greeting+"probe-0\n"), nil
}

func (c *cluster) exec(ctx context.Context, p pod, input string, args ...string) (string, error) {
	if len(args) > 1 && strings.HasPrefix(args[1], "/") {
		return c.onDisk(p, args)
	}
	switch args[0] {
	case "cat":
		return input, nil
	case "get":
		if !c.reaches(strings.TrimPrefix(args[2], "http://")) {
			return "", errors.New("no answer from " + args[2])
		}
		return c.get(ctx, "")
	case "lookup":
		if strings.HasPrefix(args[2], dualStackService) && c.reaches(clusterIP6) {
			return clusterIP6 + "\n" + clusterIP + "\n", c.dnsError
		}
		return cmp.Or(c.answer, clusterIP+"\n"), c.dnsError
	}
	if !strings.Contains(args[3], guardedApp) {
		c.probes.Add(1)
	}
	var out strings.Builder
	var errs []error
	for _, target := range args[3:] {
		f := c.probe(ctx, p, target)
		if c.path != nil {
			c.path(p.name, f.Host, &f)
		}
		errs = append(errs, json.NewEncoder(&out).Encode(f))
	}
	return out.String(), errors.Join(errs...)
}

func (c *cluster) reaches(target string) bool {
	return c.unreachable == "" || !strings.HasPrefix(target, c.unreachable)
}

// probe finds the pod at a target, whose address ends in the pod's number or name.
func (c *cluster) probe(ctx context.Context, from pod, target string) probeResult {
	address, _, _ := net.SplitHostPort(target)
	f := probeResult{Host: address[strings.LastIndexAny(address, ".:")+1:], Client: from.address}
	if isIPv6(address) {
		f.Client = from.address6
	}
	admitted := true
	if f.Host != guardedApp {
		f.Host = "probe-" + f.Host
	} else if policy, err := c.NetworkingV1().NetworkPolicies(from.namespace).Get(ctx, guardedApp, metav1.GetOptions{}); err == nil {
		admitted = c.admits(policy, from, address)
	}
	if !admitted || !c.reaches(target) {
		return probeResult{Error: "no answer"}
	}
	return f
}

func enforce(policy *networkingv1.NetworkPolicy, from pod, _ string) bool {
	return policy.Spec.Ingress[0].From[0].PodSelector.MatchLabels[nameLabel] == from.name
}

// leftovers lists what runs have left in the cluster.
func (c *cluster) leftovers() []string {
	ctx, all := context.Background(), metav1.ListOptions{}
	namespaces, err1 := c.CoreV1().Namespaces().List(ctx, all)
	pods, err2 := c.CoreV1().Pods("").List(ctx, metav1.ListOptions{LabelSelector: appLabel})
	services, err3 := c.CoreV1().Services("").List(ctx, all)
	if err := errors.Join(err1, err2, err3); err != nil {
		c.t.Fatal(err)
	}
	var names []string
	for _, o := range namespaces.Items {
		names = append(names, o.Name)
	}
	for _, o := range pods.Items {
		names = append(names, o.Name)
	}
	for _, o := range services.Items {
		names = append(names, o.Name)
	}
	return names
}
