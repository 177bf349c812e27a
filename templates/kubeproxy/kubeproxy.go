// Package kubeproxy declares kube-proxy.
package kubeproxy

import (
	_ "embed"

	"coven/templates/addon"
)

//go:embed patches.yaml
var patches string

// HostNft is the patch that proxy-nft=host adds.
//
//go:embed host-nft.yaml
var HostNft string

// Template is the path of kubeadm's template in a payload.
const Template = "templates/kube-proxy.yaml"

// Addon is kubeadm's kube-proxy. Its options are in the catalog, because they
// share their parsers and restrictions with the other Kubernetes components.
var Addon = addon.Addon{
	Name:     "kube-proxy",
	Reads:    []string{"proxy-mode", "proxy-nft", "proxy-extra-args", "proxy-extra-config", "feature-gates", "pod-cidr"},
	Images:   []string{"kube-proxy"},
	Upstream: []string{Template},
	Patches:  patches,
	PodLabel: "kube-proxy",
	Health:   addon.Health{Unchecked: "kube-proxy-unchecked", Title: "kube-proxy"},
}
