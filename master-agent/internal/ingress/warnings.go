package ingress

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes"

	"coven/master-agent/internal/kube"
	"coven/shared/health"
	declared "coven/templates/ingress"
)

const (
	codeNoController health.Code = "no-ingress-controller"
	codeOutdated     health.Code = "gateway-api-outdated"
)

// unservedAfter gives a manifest time to bring its own controller.
const unservedAfter = 10 * time.Second

// unservedIngresses warns of Ingresses in a cluster that shows no sign of a controller.
func unservedIngresses(ctx context.Context, client kubernetes.Interface, now time.Time) (health.List, error) {
	// Version 0 is served from the API server's cache, and costs etcd nothing.
	classes, err := client.NetworkingV1().IngressClasses().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil || len(classes.Items) > 0 {
		return nil, err
	}
	list, err := client.NetworkingV1().Ingresses("").List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return nil, err
	}
	var names []string
	for _, i := range list.Items {
		// An Ingress keeps its address when Coven's controller is turned off.
		served := len(i.Status.LoadBalancer.Ingress) > 0 && !hasOwnClass(i.Spec.IngressClassName)
		if !served && now.Sub(i.CreationTimestamp.Time) >= unservedAfter {
			names = append(names, i.Namespace+"/"+i.Name)
		}
	}
	if len(names) == 0 {
		return nil, nil
	}
	return health.List{health.Warning(codeNoController, "nothing serves Ingress %s%s", slices.Min(names), health.AndOthers(len(names)-1)).
		WithFix("set the masters' option %s to true, or install a controller with its IngressClass", declared.Option)}, nil
}

func hasOwnClass(class *string) bool { return class != nil && *class == declared.Class }

const gatewayGroup = "gateway.networking.k8s.io"

// watched has the resources that Traefik watches, by version. It serves no Gateway until the API has them all.
var watched = map[string][]string{
	"v1":      {"backendtlspolicies", "gatewayclasses", "gateways", "grpcroutes", "httproutes", "tlsroutes"},
	"v1beta1": {"referencegrants"},
}

// outdatedDefinitions warns of definitions that a user has installed, and that are too old for Traefik.
func outdatedDefinitions(ctx context.Context, client kubernetes.Interface) (health.List, error) {
	_, served, err := discovery.ServerGroupsAndResourcesWithContext(ctx, discovery.ToDiscoveryInterfaceWithContext(client.Discovery()))
	// Another group, such as that of the metrics, may be out of service.
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, err
	}
	names := outdated(served)
	if len(names) == 0 {
		return nil, nil
	}
	return health.List{health.Warning(codeOutdated, "no Gateway is served: the cluster's own Gateway API is too old, and lacks %s", strings.Join(names, ", ")).
		WithFix("upgrade those CustomResourceDefinitions to Gateway API 1.5 or newer; Coven does not change them")}, nil
}

// outdated names the watched resources that are served, but only in other versions. Coven installs those that are missing.
func outdated(served []*metav1.APIResourceList) (names []string) {
	versions := map[string][]string{}
	for _, list := range served {
		if version, ours := strings.CutPrefix(list.GroupVersion, gatewayGroup+"/"); ours {
			for _, r := range list.APIResources {
				versions[r.Name] = append(versions[r.Name], version)
			}
		}
	}
	for version, resources := range watched {
		for _, name := range resources {
			if have := versions[name]; have != nil && !slices.Contains(have, version) {
				names = append(names, name+" in "+version)
			}
		}
	}
	slices.Sort(names)
	return names
}

// Served words what turning the add-on off means for each Ingress and Gateway that it serves.
func Served(ctx context.Context, c *kube.Client) (losses []string, err error) {
	ingresses, err := c.Typed().NetworkingV1().Ingresses("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot list the Ingresses: %w", err)
	}
	for _, i := range ingresses.Items {
		if class := i.Spec.IngressClassName; class == nil || hasOwnClass(class) {
			losses = append(losses, fmt.Sprintf("stop serving Ingress %s/%s, which stays", i.Namespace, i.Name))
		}
	}
	gateways, err := c.Objects.GatewaysOf(ctx, declared.Class)
	for _, name := range gateways {
		losses = append(losses, fmt.Sprintf("stop serving Gateway %s, which stays with its routes", name))
	}
	return losses, err
}
