package health

// These codes are read by a program other than the one that reports them. All other codes are declared where they
// are reported.
const (
	// Unrelated is a unit whose application has no kube-control relation.
	Unrelated Code = "no-relation"
	// KubeProxyAddon and DNSAddon are the leader's conditions about those add-ons.
	KubeProxyAddon Code = "addon-kube-proxy"
	DNSAddon       Code = "addon-coredns"
	// With KubeProxyOff and DNSOff the leader tells the nodes not to check those add-ons.
	KubeProxyOff Code = "kube-proxy-unchecked"
	DNSOff       Code = "dns-unchecked"
)
