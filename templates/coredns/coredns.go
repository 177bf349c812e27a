// Package coredns declares the cluster's DNS server.
package coredns

import (
	_ "embed"

	"coven/templates/addon"
)

var (
	//go:embed objects.yaml
	objects string
	//go:embed patches.yaml
	patches string
)

// Template is the path of kubeadm's template in a payload.
const Template = "templates/coredns.yaml"

// Addon is kubeadm's CoreDNS, with a disruption budget.
var Addon = addon.Addon{
	Name:     "coredns",
	Reads:    []string{"service-cidr"},
	Images:   []string{"coredns"},
	Upstream: []string{Template},
	Objects:  objects,
	Patches:  patches,
	PodLabel: "kube-dns",
	Health:   addon.Health{Unchecked: "dns-unchecked", Title: "CoreDNS", ServesDNS: true},
}
