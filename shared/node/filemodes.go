package node

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/network"
	"coven/shared/node/kubeadm"
)

// restrictFiles takes from other users what only root's programs need. That restarts nothing, so it
// does not depend on the profile. Keys, kubeconfigs and static pods are private from the start.
func restrictFiles(_ context.Context, p *phase.Pass) error {
	paths := []string{KubeletConfig, host.UnitPath(kubeletUnit), network.ConfPath, kubeadm.ManifestsDir}
	if p.Self.Role == catalog.Master {
		paths = append(paths, kubeadm.EtcdDataDir, filepath.Dir(catalog.AuditLog))
	}
	if !runtimeOf(p).external {
		paths = append(paths, containerdConfig)
	}
	var errs []error
	for _, path := range paths {
		// Some are made later, or never.
		if info, err := os.Stat(path); err == nil && info.Mode() != host.OwnerOnly(info.Mode()) {
			errs = append(errs, p.Change("make "+path+" private", func() error { return os.Chmod(path, host.OwnerOnly(info.Mode())) }))
		}
	}
	return errors.Join(errs...)
}
