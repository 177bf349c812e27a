package render

import (
	"fmt"

	"coven/shared/catalog"
	"coven/templates/addon"
)

// rangePatches returns the patches for ranges beyond one IPv4 range for pods and one for Services.
func rangePatches(v Values) (patches []patch) {
	// kube-proxy masquerades what does not come from a pod, and its clusterCIDR takes one range of
	// each family. It cannot go by the Node's podCIDRs, which lack an IPv6 subnet that came later.
	if len(v.PodRanges) > len(v.PodRanges.Primary()) && v.PodBridge != "" {
		merge := fmt.Appendf(nil, `{"detectLocalMode": "BridgeInterface", "detectLocal": {"bridgeInterface": %q}}`, v.PodBridge)
		p := addon.Patch{Kind: proxyConfig.Kind, Name: proxyConfig.Name, Document: "config.conf", Merge: merge}
		patches = append(patches, patch{Patch: p, origin: "option " + catalog.OptPodCIDR})
	}
	if v.DNSAddress6.IsValid() {
		merge := fmt.Appendf(nil, `{"spec": {"ipFamilyPolicy": "RequireDualStack", "ipFamilies": ["IPv4", "IPv6"], "clusterIPs": [%q, %q]}}`, v.DNSAddress, v.DNSAddress6)
		patches = append(patches, patch{Patch: addon.Patch{Kind: "Service", Name: "kube-dns", Merge: merge}, origin: "option " + catalog.OptServiceCIDR})
	}
	return patches
}
