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
