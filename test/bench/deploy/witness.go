package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"coven/cli/provider"
	"coven/shared/catalog"
	"coven/shared/node/apiproxy"
	"coven/shared/payload"
)

const (
	namespace = metav1.NamespaceDefault
	server    = "server"
	port      = 8080
)

// witness decides when the clock stops. It is the same for both sides, and knows
// only the machines and the Kubernetes API.
type witness struct {
	machines machines
	masters  int
	client   kubernetes.Interface

	mu    sync.Mutex
	marks []mark
}

// anonymous sends nothing secret, and only to the run's own machines.
var anonymous = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}

func apiAddress(mc provider.Machine) string {
	return netip.AddrPortFrom(mc.Address, catalog.APIServerPort).String()
}

func apiReady(ctx context.Context, mc provider.Machine) error {
	return apiproxy.Probe(ctx, anonymous, apiAddress(mc))
}

// await polls for an event, and notes when it came.
func (w *witness) await(ctx context.Context, event string, try func() error) error {
	if err := until(ctx, try); err != nil {
		return fmt.Errorf("no %s: %w", event, err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.marks = append(w.marks, mark{event, time.Now()})
	return nil
}

func (w *witness) machine(ctx context.Context, app string, n int) (provider.Machine, error) {
	all := w.machines.named(ctx, app)
	i := slices.IndexFunc(all, func(mc provider.Machine) bool { return mc.Hostname == fmt.Sprintf("%s-%d", app, n) })
	if i < 0 {
		return provider.Machine{}, fmt.Errorf("there is no machine for %s %d", app, n)
	}
	return all[i], nil
}

func (w *witness) awaitMaster(ctx context.Context, n int) (mc provider.Machine, err error) {
	err = w.await(ctx, fmt.Sprintf("API server %d ready", n), func() (err error) {
		if mc, err = w.machine(ctx, "master", n); err != nil {
			return err
		}
		return apiReady(ctx, mc)
	})
	return mc, err
}

func (w *witness) connect(ctx context.Context, master provider.Machine) error {
	text, err := w.machines.run(ctx, master.ID, "cat", "/etc/kubernetes/admin.conf")
	if err != nil {
		return err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(text))
	if err != nil {
		return err
	}
	config.Host, config.QPS = "https://"+apiAddress(master), -1
	w.client, err = kubernetes.NewForConfig(config)
	return err
}

// firstAnswer returns when a pod on the second worker has an answer from a Service
// on the first, and every master serves the API, which takes a vote in etcd.
func (w *witness) firstAnswer(ctx context.Context) ([]mark, error) {
	master, err := w.awaitMaster(ctx, 0)
	if err == nil {
		err = w.connect(ctx, master)
	}
	if err != nil {
		return nil, err
	}
	g, ctx := errgroup.WithContext(ctx)
	for n := 1; n < w.masters; n++ {
		g.Go(func() error { _, err := w.awaitMaster(ctx, n); return err })
	}
	g.Go(func() error { return w.serve(ctx) })
	g.Go(func() error { return w.call(ctx, 1) })
	g.Go(func() error { return w.awaitAddons(ctx) })
	err = g.Wait()
	return w.marks, err
}

// answerOn is firstAnswer for a worker that is added.
func (w *witness) answerOn(ctx context.Context, worker int) ([]mark, error) {
	w.marks = nil
	err := w.call(ctx, worker)
	return w.marks, err
}

func created[T any](_ T, err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

func (w *witness) serve(ctx context.Context) error {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: server}, Spec: corev1.ServiceSpec{
		Selector: map[string]string{"app": server}, Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(port)}},
	}}
	err := until(ctx, func() error {
		return created(w.client.CoreV1().Services(namespace).Create(ctx, service, metav1.CreateOptions{}))
	})
	if err != nil {
		return err
	}
	return w.start(ctx, 0, server, corev1.Container{Args: []string{"serve"}})
}

// start binds a pod to a worker, as soon as that has registered.
func (w *witness) start(ctx context.Context, worker int, name string, c corev1.Container) error {
	node, core := fmt.Sprint("worker-", worker), w.client.CoreV1()
	err := w.await(ctx, "node "+node+" registered", func() error {
		_, err := core.Nodes().Get(ctx, node, metav1.GetOptions{})
		return err
	})
	if err != nil {
		return err
	}
	c.Name, c.Image, c.ImagePullPolicy = "toolbox", payload.ToolboxImage, corev1.PullNever
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}}, Spec: corev1.PodSpec{
		NodeName: node, Containers: []corev1.Container{c}, AutomountServiceAccountToken: new(false),
		// A query that is lost would otherwise hold up all others for five seconds.
		DNSConfig: &corev1.PodDNSConfig{Options: []corev1.PodDNSConfigOption{{Name: "timeout", Value: new("1")}, {Name: "attempts", Value: new("1")}}},
	}}
	return until(ctx, func() error { return created(core.Pods(namespace).Create(ctx, pod, metav1.CreateOptions{})) })
}

// call has a pod on the worker pass each connection on to the Service, by its name.
func (w *witness) call(ctx context.Context, worker int) error {
	err := w.start(ctx, worker, fmt.Sprint("client-", worker), corev1.Container{
		Args:  []string{"forward", fmt.Sprint(":", port), server + "." + namespace + ".svc.cluster.local.:80"},
		Ports: []corev1.ContainerPort{{ContainerPort: port, HostPort: port}},
	})
	if err != nil {
		return err
	}
	mc, err := w.machine(ctx, "worker", worker)
	if err != nil {
		return err
	}
	return w.await(ctx, "answer", func() error { return greeted(ctx, netip.AddrPortFrom(mc.Address, port)) })
}

func greeted(ctx context.Context, address netip.AddrPort) error {
	ctx, cancel := context.WithTimeout(ctx, 3*pollEvery)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address.String(), nil)
	if err != nil {
		return err
	}
	req.Close = true
	resp, err := anonymous.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && strings.TrimSpace(string(body)) != "Hello from "+server {
		err = fmt.Errorf("the answer is %q", body)
	}
	return err
}

// awaitAddons only fills in the path: there is no answer before both have happened.
func (w *witness) awaitAddons(ctx context.Context) error {
	api := w.client.DiscoveryV1().EndpointSlices(metav1.NamespaceSystem)
	has := func(ready bool) func() error {
		return func() error {
			list, err := api.List(ctx, metav1.ListOptions{LabelSelector: "kubernetes.io/service-name=kube-dns"})
			if err != nil {
				return err
			}
			for _, s := range list.Items {
				for _, e := range s.Endpoints {
					if !ready || e.Conditions.Ready != nil && *e.Conditions.Ready {
						return nil
					}
				}
			}
			return errors.New("CoreDNS has no such endpoint")
		}
	}
	if err := w.await(ctx, "CoreDNS running", has(false)); err != nil {
		return err
	}
	return w.await(ctx, "CoreDNS ready", has(true))
}

// settled waits until every pod is ready.
func (w *witness) settled(ctx context.Context) error {
	return until(ctx, func() error {
		pods, err := w.client.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, p := range pods.Items {
			if !slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
				return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
			}) {
				return fmt.Errorf("pod %s is not ready", p.Name)
			}
		}
		return nil
	})
}
