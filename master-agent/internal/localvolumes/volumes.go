// Package localvolumes looks after the volumes that are on one node's own disk. It warns of claims that
// cannot be used, and keeps a removal under Juju from discarding volumes without a yes.
package localvolumes

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"coven/templates/localpath"
)

// provisionedBy is Kubernetes' annotation for the provisioner that made a volume.
const provisionedBy = "pv.kubernetes.io/provisioned-by"

// nodeAnnotation is where the provisioner notes a volume's node.
const nodeAnnotation = "local.path.provisioner/selected-node"

// volume is a claimed PersistentVolume on one node.
type volume struct {
	name, node string
	// claim is NAMESPACE/NAME.
	claim string
	// bound is false once the claim is deleted.
	bound bool
	// discarded is set once the operator has agreed to lose its data.
	discarded bool
}

func (v volume) String() string {
	return fmt.Sprintf("PersistentVolume %s (claim %s)", v.name, v.claim)
}

// claimed returns those of the volumes that have been claimed, sorted by their claims.
func claimed(list []corev1.PersistentVolume) (volumes []volume) {
	for _, pv := range list {
		if claim := pv.Spec.ClaimRef; claim != nil {
			volumes = append(volumes, volume{
				name: pv.Name, node: pv.Annotations[nodeAnnotation], claim: claim.Namespace + "/" + claim.Name,
				bound: pv.Status.Phase == corev1.VolumeBound, discarded: pv.Annotations[discardAnnotation] == "true",
			})
		}
	}
	slices.SortStableFunc(volumes, func(a, b volume) int { return strings.Compare(a.claim, b.claim) })
	return volumes
}

// provisioned returns the volumes that the local-path provisioner made on a node's disk.
func provisioned(ctx context.Context, client kubernetes.Interface) ([]volume, error) {
	// Version 0 is served from the API server's cache, and costs etcd nothing.
	list, err := client.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return nil, fmt.Errorf("cannot list the PersistentVolumes: %w", err)
	}
	return claimed(slices.DeleteFunc(list.Items, func(pv corev1.PersistentVolume) bool {
		return pv.Annotations[provisionedBy] != localpath.Provisioner || pv.Annotations[nodeAnnotation] == ""
	})), nil
}

// Unmanaged words what turning the provisioner off means for each of its volumes.
func Unmanaged(ctx context.Context, client kubernetes.Interface) (losses []string, err error) {
	volumes, err := provisioned(ctx, client)
	for _, v := range volumes {
		losses = append(losses, fmt.Sprintf("leave %s on %s with no provisioner: it still works, but deleting its claim frees no space", v, v.node))
	}
	return losses, err
}
