// Package ingress declares Traefik, which serves Ingresses and Gateways, and Gateway API's definitions.
package ingress

import (
	_ "embed"

	"coven/templates/addon"
)

var (
	//go:embed objects.yaml
	objects string
	// The pins have only Gateway API's module. Nothing is compiled from it.
	//go:embed pins.mod
	goMod []byte
	//go:embed pins.sum
	goSum []byte
)

// These names are also in objects.yaml.
const (
	// Image is Traefik's official image. The payload lacks it, so the nodes pull it, or an operator loads it.
	Image     = "docker.io/library/traefik:v3.7.1"
	Namespace = "coven-ingress"
	// Class names both the IngressClass and the GatewayClass.
	Class = "traefik"
	// Service asks for a load balancer.
	Service = "traefik"
	// AddressService has the addresses that Traefik shows on Ingresses and Gateways.
	AddressService = "traefik-addresses"
)

const (
	// Option turns the add-on on.
	Option = "ingress"

	module   = "sigs.k8s.io/gateway-api"
	template = "templates/gateway-api.yaml"
)

// Addon is Traefik on every node that takes pods. Its objects are Coven's own.
var Addon = addon.Addon{
	Name:    "ingress",
	Purpose: "serves Ingresses and Gateways",
	Switch: &addon.Switch{
		Name: Option,
		Description: "Whether to run Traefik for Ingresses and Gateways, on the workers' ports 80 and 443 and behind a LoadBalancer Service: " +
			"true or false. The nodes pull " + Image + ", unless you have loaded it.",
	},
	Pulls: []string{Image},
	Part: &addon.Part{
		GoMod: goMod, GoSum: goSum, Module: module,
		// These are all the standard definitions. The folder also has an admission policy, which would
		// limit the versions that users may install.
		Templates: []addon.Template{{Path: template, Module: module, Files: []string{
			"config/crd/standard/*_backendtlspolicies.yaml", "config/crd/standard/*_gateway*.yaml", "config/crd/standard/*_listenersets.yaml",
			"config/crd/standard/*_referencegrants.yaml", "config/crd/standard/*routes.yaml",
		}}},
	},
	Upstream:  []string{template},
	Objects:   objects,
	Namespace: Namespace,
	PodLabel:  "traefik",
}
