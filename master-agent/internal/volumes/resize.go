package volumes

import (
	"context"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// noNodeExpansionAnnotation keeps the kubelets from growing a shared volume, which
// they otherwise try whatever the claim's status says.
const noNodeExpansionAnnotation = "volume.kubernetes.io/node-expansion-not-required"

// wantsGrowth reports whether a claim asks for more than it has. It is false while the kubelet is still growing
// the file system.
func wantsGrowth(claim *corev1.PersistentVolumeClaim) bool {
	request := claim.Spec.Resources.Requests.Storage()
	switch claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage] {
	case corev1.PersistentVolumeClaimNodeResizePending, corev1.PersistentVolumeClaimNodeResizeInProgress:
		return false
	case corev1.PersistentVolumeClaimNodeResizeInfeasible:
		return request.Cmp(*claim.Status.AllocatedResources.Storage()) > 0
	}
	return claim.Status.Phase == corev1.ClaimBound && request.Cmp(*claim.Status.Capacity.Storage()) > 0
}

func (c *controller) resize(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	pv, err := c.Client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	if err != nil || !ownVolume(pv) || pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID != claim.UID {
		return unlessGone(err)
	}
	if err := c.grow(ctx, claim, pv); err != nil {
		return fmt.Errorf("cannot grow volume %s: %w", pv.Name, err)
	}
	return nil
}

func (c *controller) grow(ctx context.Context, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) error {
	use, err := capabilityOf(pv)
	if err != nil {
		return err
	}
	size := max(claim.Spec.Resources.Requests.Storage().Value(), pv.Spec.Capacity.Storage().Value())
	resizing := condition(corev1.PersistentVolumeClaimResizing, "")
	// A retry for the same size leaves the status alone, so that it keeps showing the last error.
	if claim.Status.AllocatedResources.Storage().Value() != size {
		if claim, err = c.saveStatus(ctx, claim, progress(claim, size, corev1.PersistentVolumeClaimControllerResizeInProgress, resizing)); err != nil {
			return err
		}
	}
	grown, err := c.driver.ControllerExpandVolume(ctx, &csi.ControllerExpandVolumeRequest{
		VolumeId: pv.Spec.CSI.VolumeHandle, CapacityRange: &csi.CapacityRange{RequiredBytes: size}, VolumeCapability: use,
	})
	if err != nil {
		stage := corev1.PersistentVolumeClaimControllerResizeInProgress
		if isRejected(err) {
			stage = corev1.PersistentVolumeClaimControllerResizeInfeasible
		}
		// If this fails, the next pass saves the status again.
		_, _ = c.saveStatus(ctx, claim, progress(claim, size, stage, resizing, condition(corev1.PersistentVolumeClaimControllerResizeError, err.Error())))
		return err
	}
	// The kubelet grows a volume to the claim's allocated size, and keeps trying while
	// that is under the PersistentVolume's. So both get the size as the driver rounded it.
	return c.recordGrowth(ctx, claim, pv, max(size, grown.GetCapacityBytes()), grown.GetNodeExpansionRequired())
}

func (c *controller) recordGrowth(ctx context.Context, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume, size int64, onNode bool) (err error) {
	if !onNode && !metav1.HasAnnotation(claim.ObjectMeta, noNodeExpansionAnnotation) {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, noNodeExpansionAnnotation, "true")
		if claim, err = c.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Update(ctx, claim, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	pv.Spec.Capacity = sized(size)
	if _, err := c.Client.CoreV1().PersistentVolumes().Update(ctx, pv, metav1.UpdateOptions{}); err != nil {
		return err
	}
	reason, message := "VolumeResizeSuccessful", "The volume has grown to "+pv.Spec.Capacity.Storage().String()
	next := progress(claim, size, "")
	next.Capacity = sized(size)
	if onNode {
		reason, message = "FileSystemResizeRequired", message+"; the node that mounts it does the rest"
		next = progress(claim, size, corev1.PersistentVolumeClaimNodeResizePending, condition(corev1.PersistentVolumeClaimFileSystemResizePending, message))
	}
	if _, err := c.saveStatus(ctx, claim, next); err != nil {
		return err
	}
	c.Log.Info("grew a volume", "handle", pv.Spec.CSI.VolumeHandle, "size", pv.Spec.Capacity.Storage().String())
	c.event(ctx, claimReference(claim), corev1.EventTypeNormal, reason, message)
	return nil
}

func condition(kind corev1.PersistentVolumeClaimConditionType, message string) corev1.PersistentVolumeClaimCondition {
	return corev1.PersistentVolumeClaimCondition{Type: kind, Status: corev1.ConditionTrue, Message: message, LastTransitionTime: metav1.Now()}
}

// progress returns the claim's status at a stage of resizing, with these conditions in place of its other resize
// conditions. The empty stage means finished.
func progress(claim *corev1.PersistentVolumeClaim, size int64, stage corev1.ClaimResourceStatus, conditions ...corev1.PersistentVolumeClaimCondition) corev1.PersistentVolumeClaimStatus {
	s := *claim.Status.DeepCopy()
	s.AllocatedResources, s.AllocatedResourceStatuses = sized(size), nil
	if stage != "" {
		s.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{corev1.ResourceStorage: stage}
	}
	s.Conditions = slices.DeleteFunc(s.Conditions, func(c corev1.PersistentVolumeClaimCondition) bool {
		return slices.Contains([]corev1.PersistentVolumeClaimConditionType{
			corev1.PersistentVolumeClaimResizing, corev1.PersistentVolumeClaimFileSystemResizePending,
			corev1.PersistentVolumeClaimControllerResizeError, corev1.PersistentVolumeClaimNodeResizeError,
		}, c.Type)
	})
	for _, c := range conditions {
		for _, old := range claim.Status.Conditions {
			if old.Type == c.Type {
				c.LastTransitionTime = old.LastTransitionTime
			}
		}
		s.Conditions = append(s.Conditions, c)
	}
	return s
}

func (c *controller) saveStatus(ctx context.Context, claim *corev1.PersistentVolumeClaim, s corev1.PersistentVolumeClaimStatus) (*corev1.PersistentVolumeClaim, error) {
	if equality.Semantic.DeepEqual(claim.Status, s) {
		return claim, nil
	}
	claim.Status = s
	return c.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).UpdateStatus(ctx, claim, metav1.UpdateOptions{})
}
