package security

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"

	"coven/e2e-agent/internal/checks"
	"coven/shared/catalog"
	"coven/shared/inspect"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/waiting"
)

const (
	// nodesAtOnce is how many nodes are read at a time.
	nodesAtOnce = 16
	// A node is read again after a problem, since one of its programs may have been restarting.
	tries      = 3
	retryPause = 2 * time.Second
	// probeName is that of the Secret, and of the pod that is never made.
	probeName = "security-check"
)

// Observer reads a cluster. It writes only to a namespace of its own, which it deletes.
type Observer struct {
	REST *rest.Config
	// Units has the grants of all masters and workers.
	Units []ledger.Grant
	// Expected says whether a unit must be read even though the API has no Node for it.
	Expected func(ledger.Grant) bool
	Inspect  func(context.Context, ledger.Grant) (inspect.Node, error)
	// Timeout bounds the reading of one node, and each call to the API.
	Timeout time.Duration
	Log     func(line string)
}

// Observe returns an error only if the API cannot be read. A node that cannot be read has Problems.
func (o Observer) Observe(ctx context.Context) (c Cluster, err error) {
	o.REST = rest.CopyConfig(o.REST)
	o.REST.QPS, o.REST.Burst, o.REST.Timeout = 100, 200, o.Timeout
	client, err := kubernetes.NewForConfig(o.REST)
	if err != nil {
		return c, fmt.Errorf("cannot make an API client: %w", err)
	}
	if c.Grants, err = listGrants(ctx, client); err != nil {
		return c, fmt.Errorf("cannot list the roles and their bindings: %w", err)
	}
	c.LegacyTokens, c.SecretsErr = o.listNames(ctx, "secrets", metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeServiceAccountToken)})
	if c.Privileged, err = o.listNames(ctx, "namespaces", metav1.ListOptions{LabelSelector: privilegedLabel}); err != nil {
		return c, err
	}
	registered, err := o.listNames(ctx, "nodes", metav1.ListOptions{})
	if err != nil {
		return c, err
	}
	units, strangers := match(o.Units, o.Expected, registered)
	o.Log(fmt.Sprintf("reading %s", count(len(units), "node")))
	err = checks.InNamespace(ctx, client, func(namespace string) error {
		// With this, the masters find a new Secret in etcd even if the cluster has no other.
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: probeName}}
		if _, err := client.CoreV1().Secrets(namespace).Create(ctx, secret, metav1.CreateOptions{}); err != nil {
			return fmt.Errorf("cannot create a Secret: %w", err)
		}
		c.Nodes = readAll(ctx, units, o.Timeout, func(ctx context.Context, g ledger.Grant) (Node, error) { return o.readNode(ctx, client, namespace, g) })
		return context.Cause(ctx)
	})
	c.Time, c.Nodes = time.Now(), append(c.Nodes, strangers...)
	return c, err
}

// listNames fetches only metadata, so no Secret's content reaches this unit.
func (o Observer) listNames(ctx context.Context, resource string, which metav1.ListOptions) (names []string, err error) {
	client, err := metadata.NewForConfig(o.REST)
	if err != nil {
		return nil, fmt.Errorf("cannot make an API client: %w", err)
	}
	list, err := client.Resource(corev1.SchemeGroupVersion.WithResource(resource)).List(ctx, which)
	if err != nil {
		return nil, fmt.Errorf("cannot list the %s: %w", resource, err)
	}
	for _, item := range list.Items {
		names = append(names, qualified(item.Namespace, item.Name))
	}
	return names, nil
}

// match returns the units to read, and the Nodes that no unit answers for.
func match(all []ledger.Grant, expected func(ledger.Grant) bool, registered []string) (units []ledger.Grant, strangers []Node) {
	for _, g := range all {
		if expected(g) || slices.Contains(registered, g.Node) {
			units = append(units, g)
		}
	}
	for _, name := range registered {
		if !slices.ContainsFunc(all, func(g ledger.Grant) bool { return g.Node == name }) {
			strangers = append(strangers, Node{Name: "Node " + name, Node: inspect.Node{Problems: []string{"no unit of the model answers for it"}}})
		}
	}
	return units, strangers
}

// readAll returns a Node for each unit, in order.
func readAll(ctx context.Context, units []ledger.Grant, timeout time.Duration, read func(context.Context, ledger.Grant) (Node, error)) []Node {
	nodes := make([]Node, len(units))
	var group errgroup.Group
	group.SetLimit(nodesAtOnce)
	for i, g := range units {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			for try := 1; ; try++ {
				n, err := read(ctx, g)
				if err != nil {
					// Without the unit's name, equal causes are reported together.
					n.Problems = append(n.Problems, strings.ReplaceAll(err.Error(), string(g.Unit), "its agent"))
				}
				n.Name, n.Master = string(g.Unit), g.Role == catalog.Master
				if nodes[i] = n; n.Problems == nil || try == tries || !waiting.Sleep(ctx, retryPause) {
					return nil
				}
			}
		})
	}
	_ = group.Wait() // The errors are in the nodes.
	return nodes
}

func (o Observer) readNode(ctx context.Context, client kubernetes.Interface, namespace string, g ledger.Grant) (n Node, err error) {
	// This comes first, so that each API server has had a request to put in its audit log.
	if g.Role == catalog.Master {
		if n.PrivilegedPod, err = tryPrivilegedPod(ctx, o.REST, "https://"+g.APIServer().String(), namespace); err != nil {
			return n, fmt.Errorf("cannot call its API server: %w", err)
		}
	}
	if n.Node, err = o.Inspect(ctx, g); err != nil {
		return n, err
	}
	var live struct {
		Config *kubeletconfig.KubeletConfiguration `json:"kubeletconfig"`
	}
	data, err := client.CoreV1().RESTClient().Get().Resource("nodes").Name(g.Node).SubResource("proxy").Suffix("configz").DoRaw(ctx)
	if err != nil {
		return n, fmt.Errorf("cannot ask its kubelet for /configz: %w", err)
	}
	if json.Unmarshal(data, &live) != nil || live.Config == nil {
		return n, errors.New("the kubelet's /configz is not in the expected form")
	}
	n.Kubelet = *live.Config
	return n, nil
}

// HandleWarningHeader makes an Admission a rest.WarningHandler.
func (a *Admission) HandleWarningHeader(_ int, _, text string) {
	a.Warned = a.Warned || strings.Contains(text, "would violate PodSecurity")
}

// tryPrivilegedPod returns an error only if the server gave no verdict.
func tryPrivilegedPod(ctx context.Context, config *rest.Config, server, namespace string) (a Admission, err error) {
	config = rest.CopyConfig(config)
	config.Host, config.WarningHandler, config.WarningHandlerWithContext = server, &a, nil
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return a, err
	}
	_, err = client.Pods(namespace).Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: probeName},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name: probeName, Image: payload.PauseImage, SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
		}}},
	}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	switch {
	// Pod Security's refusal has no code of its own, so upstream's wording is all there is to go by.
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "violates PodSecurity"):
		a.Refused = true
	case apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err):
		a.Failure = err.Error()
	default:
		return a, err
	}
	return a, nil
}
