package controlplane

import (
	"coven/shared/node/kubeadm"
	"coven/shared/spec"
)

// The API server's list of authorizers. It reads the file again whenever it changes, so it is no input of the pod.
// The pod gets the whole folder, since a mount of one file would not show a replacement.
const (
	AuthorizationDir    = kubeadm.Dir + "/authorization"
	AuthorizationConfig = AuthorizationDir + "/config.json"
)

// authorize gives the API server the flags and files that decide who may call it.
func (p podOptions) authorize(s spec.Spec) {
	if s.RefusesRemoved() {
		p.set("authorization-config", AuthorizationConfig)
		p.ExtraVolumes = append(p.ExtraVolumes, kubeadm.Volume{Name: "authorization", HostPath: AuthorizationDir, MountPath: AuthorizationDir, ReadOnly: true, PathType: "Directory"})
	}
}
