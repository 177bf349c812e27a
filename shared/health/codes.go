package health

// These codes are read by another program than the one that reports them. The
// others are declared where they are reported.
const (
	// Unrelated is a unit whose application has no kube-control relation.
	Unrelated Code = "no-relation"
	// KubeProxyAddon and DNSAddon are the leading master's word on those add-ons.
	KubeProxyAddon Code = "addon-kube-proxy"
	DNSAddon       Code = "addon-coredns"
	// KubeProxyOff and DNSOff are its word that the nodes are not to check them.
	KubeProxyOff Code = "kube-proxy-unchecked"
	DNSOff       Code = "dns-unchecked"
)
