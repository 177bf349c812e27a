package master

import (
	"context"

	"coven/master-agent/internal/kube"
	"coven/shared/dump"
)

// dumpCluster adds what the master's own API server tells.
func (m *master) dumpCluster(ctx context.Context, p *dump.Part) {
	keys, err := m.secrets.Keys()
	if err != nil {
		p.Gap("the Kubernetes API: %v", err)
		return
	}
	// The machine's own files must have their time, whatever the API does.
	ctx, cancel := context.WithTimeout(ctx, dump.Timeout/3)
	defer cancel()
	kube.Dump(ctx, keys.Kube.Typed(), p)
}
