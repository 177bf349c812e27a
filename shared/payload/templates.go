package payload

import (
	"coven/templates/coredns"
	"coven/templates/kubeproxy"
)

// The templates that the payload's kubeadm prints.
const (
	CoreDNSTemplate   = coredns.Template
	KubeProxyTemplate = kubeproxy.Template
)

// Placeholders stand in the templates for what differs between clusters. Each
// is a plain YAML string, so a template parses before it is filled in.
const (
	PlaceholderDNSAddress     = "__DNS_ADDRESS__"
	PlaceholderDNSDomain      = "__DNS_DOMAIN__"
	PlaceholderPodRange       = "__POD_RANGE__"
	PlaceholderAPIServer      = "__API_SERVER__"
	PlaceholderCoreDNSImage   = "__COREDNS_IMAGE__"
	PlaceholderKubeProxyImage = "__KUBE_PROXY_IMAGE__"
)
