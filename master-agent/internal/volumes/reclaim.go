package volumes

import (
	"context"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"coven/shared/storage"
)

// unclaimed reports whether Kubernetes is done with a PersistentVolume. One that is
// deleted before its claim is not, until the claim goes too.
func unclaimed(pv *corev1.PersistentVolume) bool {
	if ref := pv.Spec.ClaimRef; ref == nil || ref.UID == "" {
		return pv.DeletionTimestamp != nil && pv.Status.Phase != corev1.VolumeBound
	}
	return pv.Status.Phase == corev1.VolumeReleased || pv.Status.Phase == corev1.VolumeFailed
}

// shouldDelete reports whether the volume's data is to be deleted. A statically provisioned volume's never is.
func shouldDelete(pv *corev1.PersistentVolume) bool {
	return unclaimed(pv) && pv.Annotations[provisionedByAnnotation] == storage.Driver &&
		pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

func needsReclaim(pv *corev1.PersistentVolume) bool {
	if pv.DeletionTimestamp != nil {
		return ownVolume(pv) && unclaimed(pv) && hasFinalizer(pv, volumeFinalizer)
	}
	return ownVolume(pv) && shouldDelete(pv)
}

func (c *controller) syncVolume(ctx context.Context, name cache.ObjectName) error {
	pv, err := c.Client.CoreV1().PersistentVolumes().Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil || !needsReclaim(pv) {
		return unlessGone(err)
	}
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolume", Name: pv.Name, UID: pv.UID}
	return c.warn(ctx, about, "VolumeFailedDelete", c.reclaim(ctx, pv))
}

func (c *controller) reclaim(ctx context.Context, pv *corev1.PersistentVolume) error {
	handle := pv.Spec.CSI.VolumeHandle
	if !shouldDelete(pv) {
		if err := c.deletePersistentVolume(ctx, pv); err != nil {
			return err
		}
		c.Log.Info("left a retained volume in Ceph", "handle", handle)
		return nil
	}
	// A volume is usually released a moment before it is detached, which is no failure. The detach triggers the next pass.
	if holders, err := c.attachmentsReserving(ctx, handle); err != nil || len(holders) > 0 {
		c.volumes.AddAfter(cache.MetaObjectToName(pv), lastRetry)
		return err
	}
	err := c.checkNoOtherUser(ctx, pv)
	if err == nil {
		_, err = c.driver.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: handle})
	}
	if err != nil {
		return fmt.Errorf("cannot delete volume %s: %w; to keep it, set the reclaim policy to Retain", handle, err)
	}
	c.Log.Info("deleted a volume", "handle", handle)
	return c.deletePersistentVolume(ctx, pv)
}

// checkNoOtherUser fails if a claim or another PersistentVolume still refers to the data.
func (c *controller) checkNoOtherUser(ctx context.Context, pv *corev1.PersistentVolume) error {
	// The phase lags behind a claimRef that was just pointed at a new claim.
	if ref := pv.Spec.ClaimRef; ref != nil && ref.UID != "" {
		claim, err := c.Client.CoreV1().PersistentVolumeClaims(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		if unlessGone(err) != nil {
			return err
		}
		if err == nil && claim.UID == ref.UID && (claim.Spec.VolumeName == "" || claim.Spec.VolumeName == pv.Name) {
			return fmt.Errorf("claim %s/%s still has it", ref.Namespace, ref.Name)
		}
	}
	volumes, err := listVolumes(ctx, c.Client)
	if err != nil {
		return err
	}
	for _, other := range volumes {
		if other.Spec.CSI.VolumeHandle == pv.Spec.CSI.VolumeHandle && !shouldDelete(&other) {
			return fmt.Errorf("PersistentVolume %s still refers to it", other.Name)
		}
	}
	return nil
}

// deletePersistentVolume removes the PersistentVolume, and leaves Ceph alone.
func (c *controller) deletePersistentVolume(ctx context.Context, pv *corev1.PersistentVolume) (err error) {
	api := c.Client.CoreV1().PersistentVolumes()
	if hasFinalizer(pv, volumeFinalizer) {
		dropFinalizer(pv, volumeFinalizer)
		_, err = api.Update(ctx, pv, metav1.UpdateOptions{})
	}
	if err == nil && pv.DeletionTimestamp == nil {
		err = api.Delete(ctx, pv.Name, *metav1.NewPreconditionDeleteOptions(string(pv.UID)))
	}
	if unlessGone(err) != nil {
		return fmt.Errorf("cannot delete PersistentVolume %s: %w", pv.Name, err)
	}
	return nil
}
