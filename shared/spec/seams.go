package spec

import "coven/shared/catalog"

// CRISocket is the path of the runtime that an application's machines bring; ""
// if Coven runs containerd there.
func (s Spec) CRISocket(app string) string {
	path, _ := catalog.ParseCRISocket(s.options(app)(catalog.OptCRISocket))
	return path
}

// ExternalCloud reports whether a cloud controller manager initializes the nodes.
func (s Spec) ExternalCloud() bool {
	return s.options(s.MasterApp())(catalog.OptCloudProvider) == catalog.ExternalCloud
}

// Manifests stands for the extra manifests; it is "" if there are none.
func (s Spec) Manifests() SecretRef {
	return SecretRef(s.options(s.MasterApp())(catalog.OptExtraManifests))
}

// HostNft reports whether kube-proxy runs each machine's own nft.
func (s Spec) HostNft() bool { return s.options(s.MasterApp())(catalog.OptProxyNft) == catalog.HostNft }

// AllowsPublicAddresses reports whether a new node may have a public address.
func (s Spec) AllowsPublicAddresses() bool {
	allowed, _ := catalog.ParseBool(s.options(s.MasterApp())(catalog.OptAllowPublicAddresses))
	return allowed
}
