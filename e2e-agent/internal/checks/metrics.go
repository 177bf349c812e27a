package checks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// nodeUsage is an item of what "kubectl top nodes" reads.
type nodeUsage struct {
	Metadata metav1.ObjectMeta   `json:"metadata"`
	Usage    corev1.ResourceList `json:"usage"`
}

// measured wants metrics-server to have figures for every node.
func (s *nodeSet) measured(ctx context.Context) error {
	answer, err := s.client.Discovery().RESTClient().Get().AbsPath("/apis/metrics.k8s.io/v1beta1/nodes").DoRaw(ctx)
	if err != nil {
		return fmt.Errorf("cannot read the nodes' metrics: %w", err)
	}
	return allMeasured(answer, s.ready)
}

func allMeasured(answer []byte, nodes []node) error {
	var list struct {
		Items []nodeUsage `json:"items"`
	}
	if err := json.Unmarshal(answer, &list); err != nil {
		return fmt.Errorf("cannot read the nodes' metrics: %w", err)
	}
	var errs []error
	for _, n := range nodes {
		if !slices.ContainsFunc(list.Items, func(u nodeUsage) bool { return u.Metadata.Name == n.name && u.Usage.Memory().Sign() > 0 }) {
			errs = append(errs, fmt.Errorf("metrics-server has no figures for node %s; check that pods can reach its kubelet's port", n.name))
		}
	}
	return errors.Join(errs...)
}
