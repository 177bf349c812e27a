// Package metallb declares MetalLB, which gives LoadBalancer Services their addresses and announces those.
package metallb

import (
	_ "embed"
	"encoding/json"
	"errors"

	"coven/templates/addon"
)

var (
	//go:embed objects.yaml
	objects string
	//go:embed patches.yaml
	patches string
	//go:embed pins.mod
	goMod []byte
	//go:embed pins.sum
	goSum []byte
)

// The options' names.
const (
	OptAddresses = "load-balancer-addresses"
	OptPeers     = "load-balancer-bgp-peers"
)

// Namespace holds MetalLB's pods and its configuration.
const Namespace = "metallb-system"

const (
	module   = "go.universe.tf/metallb"
	template = "templates/metallb.yaml"
	// poolName names the pool that the option makes, and its advertisements.
	poolName = "coven"
)

// Addon is MetalLB, with its own implementation of BGP.
var Addon = addon.Addon{
	Name:    "metallb",
	Purpose: "LoadBalancer Services need",
	When:    addon.WhenNoExternalCloud,
	Options: []addon.Option{
		{
			Name: OptAddresses,
			Description: "Addresses for LoadBalancer Services, as FIRST-LAST or CIDRs separated by commas. With any, MetalLB runs and announces them " +
				"on the nodes' link. A new model on local machines gets some of its own subnet.",
			Enables: true, Parse: poolObjects,
		},
		{
			Name: OptPeers,
			Description: "Routers to announce those addresses to by BGP, as a YAML list. Each has address, asn and local-asn, " +
				"and may have port, hold-time and password-secret.",
			Parse: peerObjects,
		},
	},
	Images: []string{"metallb-controller", "metallb-speaker"},
	Part: &addon.Part{
		GoMod: goMod, GoSum: goSum, Module: module,
		Programs: map[string]addon.Program{
			"metallb-controller": {Package: module + "/controller"},
			// Only root gets the capability for raw sockets that its pod asks for.
			"metallb-speaker": {Package: module + "/speaker", Root: true},
		},
		Templates: []addon.Template{{Path: template, Module: module, Files: []string{"config/manifests/metallb-native.yaml"}}},
	},
	Upstream:  []string{template},
	Objects:   objects,
	Patches:   patches,
	Namespace: Namespace,
}

// resource writes one of MetalLB's custom resources.
func resource[Spec poolSpec | peerSpec | advertisementSpec](version, kind, name string, spec Spec) json.RawMessage {
	type metadata struct {
		Name string `json:"name"`
	}
	// Structs of strings and numbers always encode.
	object, _ := json.Marshal(struct {
		APIVersion string   `json:"apiVersion"`
		Kind       string   `json:"kind"`
		Metadata   metadata `json:"metadata"`
		Spec       Spec     `json:"spec"`
	}{"metallb.io/" + version, kind, metadata{name}, spec})
	return object
}

type poolSpec struct {
	Addresses []string `json:"addresses"`
	// AvoidBuggyIPs leaves out the addresses that end in .0 and .255, which a CIDR brings along.
	AvoidBuggyIPs bool `json:"avoidBuggyIPs"`
}

type advertisementSpec struct {
	Pools []string `json:"ipAddressPools"`
}

func poolObjects(value string) (addon.Change, error) {
	pool, err := ParsePool(value)
	if err == nil && len(pool) == 0 {
		err = errors.New("it lists no address; give some, or make it empty")
	}
	return addon.Change{Objects: []json.RawMessage{
		resource("v1beta1", "IPAddressPool", poolName, poolSpec{pool.words(), true}),
		resource("v1beta1", "L2Advertisement", poolName, advertisementSpec{[]string{poolName}}),
	}}, err
}
