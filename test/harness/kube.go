package harness

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"coven/shared/payload"
)

// Kube is a client made from the output of "coven kubeconfig".
type Kube struct {
	*kubernetes.Clientset
	Config *rest.Config
}

// Kube returns the model's client. Its kubeconfig is fetched once, so every test
// also shows that an old kubeconfig goes on working.
func (m *Model) Kube(t *testing.T) *Kube {
	t.Helper()
	if m.kube == nil {
		config, err := clientcmd.RESTConfigFromKubeConfig([]byte(m.Run(t, "kubeconfig")))
		Must(t, err)
		config.QPS, config.Timeout = -1, 20*time.Second
		client, err := kubernetes.NewForConfig(config)
		Must(t, err)
		m.kube = &Kube{client, config}
	}
	return m.kube
}

// NewKube fetches the kubeconfig again, as one does after a rotation of the authority.
func (m *Model) NewKube(t *testing.T) *Kube {
	t.Helper()
	m.kube = nil
	return m.Kube(t)
}

// Kubectl runs "coven kubectl", which must succeed.
func (m *Model) Kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return m.Run(t, append([]string{"kubectl", "--"}, args...)...)
}

// Apply applies a manifest.
func (m *Model) Apply(t *testing.T, manifest string) {
	t.Helper()
	Must(t, m.Try(strings.NewReader(manifest), "kubectl", "--", "apply", "-f", "-").Err())
}

// Nodes lists the Nodes by name, with "!" after each that is not Ready.
func (m *Model) Nodes(t *testing.T) string {
	t.Helper()
	nodes, err := m.Kube(t).CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	if err != nil {
		return err.Error()
	}
	var names []string
	for _, n := range nodes.Items {
		if !slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}) {
			n.Name += "!"
		}
		names = append(names, n.Name)
	}
	return strings.Join(names, " ")
}

// Pod runs a toolbox on a node until the test ends, and returns it once it is ready.
func (m *Model) Pod(t *testing.T, name, node string) *corev1.Pod {
	t.Helper()
	return m.PodOf(t, name, node, payload.ToolboxImage)
}

// PodOf is Pod with another image.
func (m *Model) PodOf(t *testing.T, name, node, image string) *corev1.Pod {
	t.Helper()
	pods := m.Kube(t).CoreV1().Pods("default")
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{
			NodeName:   node,
			Containers: []corev1.Container{{Name: "main", Image: image, ImagePullPolicy: corev1.PullNever}},
		},
	}
	// The namespace's service account may not be there yet.
	Eventually(t, func() error {
		_, err := pods.Create(t.Context(), pod, metav1.CreateOptions{})
		return err
	})
	t.Cleanup(func() { m.Kubectl(t, "delete", "pod", name, "--ignore-not-found", "--timeout=2m") })
	Eventually(t, func() (err error) {
		if pod, err = pods.Get(t.Context(), name, metav1.GetOptions{}); err != nil {
			return err
		}
		if !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }) {
			return fmt.Errorf("pod %s is not ready: %+v", name, pod.Status)
		}
		return nil
	})
	return pod
}

// Containers lists the running containers of a node with their process IDs, so
// that any restart shows.
func (m *Model) Containers(t *testing.T, unit string) string {
	t.Helper()
	return m.Sh(t, unit, "ctr --namespace k8s.io tasks list | grep RUNNING | sort")
}
