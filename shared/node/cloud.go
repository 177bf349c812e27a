package node

import (
	"context"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
)

const (
	// CloudPhase is the name of the phase that waits for a cloud controller.
	CloudPhase = "cloud-provider"
	// uninitializedTaint is set by the kubelet, and taken off by the cloud controller.
	uninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"
)

// AwaitCloud is the phase that follows that of Readiness. It is non-blocking, so that a change
// which fixes the cloud controller can still roll out.
func AwaitCloud() phase.Phase {
	return phase.Phase{
		Name: CloudPhase, Summary: "With an external cloud provider: wait for it to initialize the node", NonBlocking: true,
		Run: func(_ context.Context, p *phase.Pass) error {
			if !p.Spec.ExternalCloud() || !p.Results.AwaitsCloud {
				return nil
			}
			return phase.Waiting("waiting for a cloud controller manager to initialize node %s; run one that tolerates the taint %s, as with option %s",
				p.Self.Node, uninitializedTaint, catalog.OptExtraManifests)
		},
	}
}
