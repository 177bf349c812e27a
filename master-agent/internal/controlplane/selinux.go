package controlplane

import (
	"coven/shared/catalog"
	"coven/shared/node"
	"coven/shared/node/kubeadm"
)

// selinuxPatches has kubeadm give the static pods the type for containers that look after
// their host. With that of other pods they could read neither the keys nor etcd's data.
func selinuxPatches(profile catalog.Profile) kubeadm.Files {
	if !profile.Hardens() || !node.HasSELinux() {
		return nil
	}
	patches := kubeadm.Files{}
	for pod := range podInputs {
		patches[pod+"+merge.json"] = []byte(`{"spec": {"securityContext": {"seLinuxOptions": {"type": "spc_t"}}}}`)
	}
	return patches
}
