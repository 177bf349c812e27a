package checks

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"coven/templates/ingress"
)

// routeName names the Ingress, the Gateway and the HTTPRoute.
const routeName = "probes"

// ingressChecks route a host name of this run to the probes, and call it at each address that the route's status shows.
func (ps *probes) ingressChecks() []check {
	with := func(steps func(routes) step) step {
		return lazily(func() step {
			return steps(routes{ps.in.client, ps.in.remote, ps.in.namespace, ps.service.name, ps.pods[0]})
		})
	}
	return []check{{"ingress", []string{"exec"}, with(routes.ingress)}, {"gateway", []string{"exec"}, with(routes.gateway)}}
}

// routes makes routes to the Service backend, and calls them from the pod caller.
type routes struct {
	client             kubernetes.Interface
	remote             remote
	namespace, backend string
	caller             pod
}

func (r routes) ingress() step {
	host := "ingress." + r.namespace + ".test"
	return inOrder(r.makeIngress(host), r.callRoute(host, r.ingressAddresses))
}

func (r routes) gateway() step {
	host := "gateway." + r.namespace + ".test"
	return inOrder(r.makeGateway(host), r.callRoute(host, r.gatewayAddresses))
}

func (r routes) callRoute(host string, addresses func(context.Context) ([]string, error)) step {
	return func(ctx context.Context) error {
		list, err := addresses(ctx)
		for _, address := range list {
			url := "http://" + hostPort(address, servicePort) + "/"
			answer, callErr := r.remote.exec(ctx, r.caller, "", "get", "-host", host, url)
			if callErr == nil && !strings.HasPrefix(answer, greeting+probeApp) {
				callErr = fmt.Errorf("%s answered %.200q", url, answer)
			}
			if callErr != nil {
				err = errors.Join(err, fmt.Errorf("a pod on %s does not reach %s: %w", r.caller.node.name, host, callErr))
			}
		}
		return err
	}
}

func (r routes) makeIngress(host string) step {
	return func(ctx context.Context) error {
		backend := networkingv1.IngressBackend{Service: &networkingv1.IngressServiceBackend{Name: r.backend, Port: networkingv1.ServiceBackendPort{Number: servicePort}}}
		paths := []networkingv1.HTTPIngressPath{{Path: "/", PathType: new(networkingv1.PathTypePrefix), Backend: backend}}
		_, err := r.client.NetworkingV1().Ingresses(r.namespace).Create(ctx, &networkingv1.Ingress{
			ObjectMeta: metav1.ObjectMeta{Name: routeName},
			Spec: networkingv1.IngressSpec{
				IngressClassName: new(ingress.Class),
				Rules:            []networkingv1.IngressRule{{Host: host, IngressRuleValue: networkingv1.IngressRuleValue{HTTP: &networkingv1.HTTPIngressRuleValue{Paths: paths}}}},
			},
		}, metav1.CreateOptions{})
		if unlessExists(err) != nil {
			return fmt.Errorf("cannot create an Ingress: %w", err)
		}
		return nil
	}
}

func (r routes) ingressAddresses(ctx context.Context) (addresses []string, err error) {
	live, err := r.client.NetworkingV1().Ingresses(r.namespace).Get(ctx, routeName, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot read the Ingress: %w", err)
	}
	for _, a := range live.Status.LoadBalancer.Ingress {
		addresses = append(addresses, cmp.Or(a.IP, a.Hostname))
	}
	if len(addresses) == 0 {
		return nil, errors.New("the Ingress has no address; see the status of the leading master")
	}
	return addresses, nil
}

const gatewayAPI = "gateway.networking.k8s.io/v1"

// gatewayObject has the fields of a Gateway and an HTTPRoute that the check uses.
// Gateway API's own types would add its whole module to the agent.
type gatewayObject struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        reference `json:"metadata"`
	Spec            struct {
		GatewayClassName string      `json:"gatewayClassName,omitempty"`
		Listeners        []listener  `json:"listeners,omitempty"`
		ParentRefs       []reference `json:"parentRefs,omitempty"`
		Rules            []routeRule `json:"rules,omitempty"`
	} `json:"spec"`
	Status struct {
		Addresses  []struct{ Value string } `json:"addresses"`
		Conditions []metav1.Condition       `json:"conditions"`
	} `json:"status,omitzero"`
}

type reference struct {
	Name string `json:"name"`
	Port int32  `json:"port,omitempty"`
}

type listener struct {
	reference
	Protocol string `json:"protocol"`
	Hostname string `json:"hostname"`
}

type routeRule struct {
	BackendRefs []reference `json:"backendRefs"`
}

func (r routes) gatewayPath(resource string) string {
	return path.Join("/apis", gatewayAPI, "namespaces", r.namespace, resource)
}

func (r routes) makeGateway(host string) step {
	return func(ctx context.Context) error {
		var gateway, route gatewayObject
		gateway.Spec.GatewayClassName, gateway.Spec.Listeners = ingress.Class, []listener{{reference{"http", servicePort}, "HTTP", host}}
		route.Spec.ParentRefs, route.Spec.Rules = []reference{{Name: routeName}}, []routeRule{{[]reference{{r.backend, servicePort}}}}
		return errors.Join(r.createInGatewayAPI(ctx, "Gateway", gateway), r.createInGatewayAPI(ctx, "HTTPRoute", route))
	}
}

func (r routes) createInGatewayAPI(ctx context.Context, kind string, o gatewayObject) error {
	o.APIVersion, o.Kind, o.Metadata.Name = gatewayAPI, kind, routeName
	body, err := json.Marshal(o)
	if err == nil {
		err = r.client.Discovery().RESTClient().Post().AbsPath(r.gatewayPath(strings.ToLower(kind)+"s")).
			SetHeader("Content-Type", "application/json").Body(body).Do(ctx).Error()
	}
	if unlessExists(err) != nil {
		return fmt.Errorf("cannot create the %s: %w", kind, err)
	}
	return nil
}

func (r routes) gatewayAddresses(ctx context.Context) (addresses []string, err error) {
	var gateway gatewayObject
	body, err := r.client.Discovery().RESTClient().Get().AbsPath(r.gatewayPath("gateways"), routeName).DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(body, &gateway)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the Gateway: %w", err)
	}
	for _, c := range gateway.Status.Conditions {
		if c.Status != metav1.ConditionTrue {
			return nil, fmt.Errorf("the Gateway is not %s: %s", c.Type, explain(c.Reason, c.Message))
		}
	}
	for _, a := range gateway.Status.Addresses {
		addresses = append(addresses, a.Value)
	}
	if len(addresses) == 0 {
		return nil, errors.New("the Gateway has no address; see the status of the leading master")
	}
	return addresses, nil
}
