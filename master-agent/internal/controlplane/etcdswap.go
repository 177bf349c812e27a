package controlplane

import (
	"context"
	"errors"
	"os"
	"time"

	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/node"
)

// etcdSwap has the times of a replacement of etcd whose new pod has not started yet.
type etcdSwap struct {
	// apiStopped is zero if the agent has restarted since.
	apiStopped, kubeletStarted, manifestWritten time.Time
}

// stuck reports whether the kubelet may be unable to replace the old pod. It deletes no pod until it has
// reached an API server once. So one that started while the only API server was stopped keeps the old etcd for ever.
func (s etcdSwap) stuck(now time.Time) bool {
	if !s.kubeletStarted.Before(s.manifestWritten) {
		// It has never known the old pod.
		return false
	}
	return !s.apiStopped.IsZero() && s.kubeletStarted.After(s.apiStopped) || now.Sub(s.manifestWritten) > stopTimeout
}

// unstickEtcd stops the old etcd itself, and starts a kubelet that knows only the new one.
func (ps *Pods) unstickEtcd(ctx context.Context, p *phase.Pass) error {
	manifest, err := os.Stat(manifestPath(Etcd))
	if err != nil {
		return err
	}
	if !(etcdSwap{ps.stopping, host.Started(node.KubeletUnit), manifest.ModTime()}).stuck(time.Now()) || AnyAPIServerReady(ctx) {
		return nil
	}
	return p.Restart("kubelet", "stop the old etcd and restart the kubelet, which cannot replace it without an API server", func() error {
		if err := ps.services.Systemd.Stop(ctx, node.KubeletUnit); err != nil {
			return err
		}
		return errors.Join(ps.cri().StopContainer(ctx, Etcd), ps.services.Systemd.Start(ctx, node.KubeletUnit))
	})
}
