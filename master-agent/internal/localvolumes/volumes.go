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

// Volume is a claimed PersistentVolume on one node.
type Volume struct {
	Name, Node string
	// Claim is NAMESPACE/NAME.
	Claim string
	// Bound is false once the claim is deleted.
	Bound bool
	// Provisioned is set if the local-path provisioner made the volume.
	Provisioned bool
	// Discarded is set once the operator has agreed to lose its data.
	Discarded bool
}

func (v Volume) String() string {
	return fmt.Sprintf("PersistentVolume %s (claim %s)", v.Name, v.Claim)
}

// List returns the cluster's local volumes, sorted by their claims.
func List(ctx context.Context, client kubernetes.Interface) ([]Volume, error) {
	list, err := client.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot list the PersistentVolumes: %w", err)
	}
	var volumes []Volume
	for _, pv := range list.Items {
		if node, claim := nodeOf(pv), pv.Spec.ClaimRef; node != "" && claim != nil {
			volumes = append(volumes, Volume{
				Name: pv.Name, Node: node, Claim: claim.Namespace + "/" + claim.Name, Bound: pv.Status.Phase == corev1.VolumeBound,
				Provisioned: pv.Annotations[provisionedBy] == localpath.Provisioner, Discarded: pv.Annotations[discardAnnotation] == "true",
			})
		}
	}
	slices.SortStableFunc(volumes, func(a, b Volume) int { return strings.Compare(a.Claim, b.Claim) })
	return volumes, nil
}

// nodeOf names the one node that a volume is tied to by its host name; "" if there is none.
func nodeOf(pv corev1.PersistentVolume) string {
	affinity := pv.Spec.NodeAffinity
	if affinity == nil || affinity.Required == nil || len(affinity.Required.NodeSelectorTerms) != 1 {
		return ""
	}
	for _, r := range affinity.Required.NodeSelectorTerms[0].MatchExpressions {
		if r.Key == corev1.LabelHostname && r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1 {
			return r.Values[0]
		}
	}
	return ""
}

// Unmanaged words what turning the provisioner off means for each of its volumes.
func Unmanaged(ctx context.Context, client kubernetes.Interface) (losses []string, err error) {
	volumes, err := List(ctx, client)
	for _, v := range volumes {
		if v.Provisioned {
			losses = append(losses, fmt.Sprintf("leave %s on %s with no provisioner: it still works, but deleting its claim frees no space", v, v.Node))
		}
	}
	return losses, err
}
