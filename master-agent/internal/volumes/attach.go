package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"coven/shared/storage"
)

const (
	// These annotations are on a VolumeAttachment, because it can outlive its PersistentVolume.
	handleAnnotation = storage.Driver + "/handle"
	sharedAnnotation = storage.Driver + "/shared"

	// maxMessage leaves room under the API's limit of 1024 bytes.
	maxMessage = 1000
)

func wantsAttach(a *storagev1.VolumeAttachment) bool {
	return ownAttachment(a) && a.DeletionTimestamp == nil && !a.Status.Attached
}

func wantsDetach(a *storagev1.VolumeAttachment) bool {
	return ownAttachment(a) && a.DeletionTimestamp != nil && hasFinalizer(a, attachmentFinalizer)
}

// reservesVolume reports whether the attachment's node has the volume, or is about to.
func reservesVolume(a *storagev1.VolumeAttachment) bool {
	return hasFinalizer(a, attachmentFinalizer) || a.Status.Attached && a.DeletionTimestamp == nil
}

func (c *controller) syncAttachment(ctx context.Context, name cache.ObjectName) error {
	a, err := c.Client.StorageV1().VolumeAttachments().Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return unlessGone(err)
	}
	volume, node := a.Spec.Source.PersistentVolumeName, a.Spec.NodeName
	switch {
	case wantsAttach(a):
		if err := c.attach(ctx, a); err != nil {
			return c.recordError(ctx, a, &a.Status.AttachError, fmt.Errorf("cannot attach volume %s to node %s: %w", *volume, node, err))
		}
	case wantsDetach(a):
		if err := c.detach(ctx, a); err != nil {
			return c.recordError(ctx, a, &a.Status.DetachError, fmt.Errorf("cannot detach volume %s from node %s: %w", *volume, node, err))
		}
	}
	return nil
}

// recordError saves err in a field of a's status, and returns it. Kubernetes passes it on to the pod's Events.
func (c *controller) recordError(ctx context.Context, a *storagev1.VolumeAttachment, field **storagev1.VolumeError, err error) error {
	message := err.Error()
	message = strings.ToValidUTF8(message[:min(len(message), maxMessage)], "")
	if shouldReport(ctx, err) && (*field == nil || (*field).Message != message) {
		*field = &storagev1.VolumeError{Time: metav1.Now(), Message: message}
		// If this fails, the next pass saves the error again.
		_, _ = c.Client.StorageV1().VolumeAttachments().UpdateStatus(ctx, a, metav1.UpdateOptions{})
	}
	return err
}

func (c *controller) attach(ctx context.Context, a *storagev1.VolumeAttachment) error {
	pv, err := c.Client.CoreV1().PersistentVolumes().Get(ctx, *a.Spec.Source.PersistentVolumeName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) && !reservesVolume(a) {
		// Delete the attachment. Kubernetes names it after the handle and the node, so it would block any other
		// PersistentVolume with that handle forever.
		exactly := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &a.UID, ResourceVersion: &a.ResourceVersion}}
		return unlessGone(c.Client.StorageV1().VolumeAttachments().Delete(ctx, a.Name, exactly))
	}
	if err != nil {
		return err
	}
	if !ownVolume(pv) {
		return errors.New("it is not a volume of " + storage.Driver)
	}
	use, err := capabilityOf(pv)
	if err != nil {
		return err
	}
	node, handle := a.Spec.NodeName, pv.Spec.CSI.VolumeHandle
	if err := c.checkInService(ctx, node); err != nil {
		return err
	}
	if err := c.reserve(ctx, a, handle, shareable(handle, use)); err != nil {
		return err
	}
	// The driver knows a node by its name.
	published, err := c.driver.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
		VolumeId: handle, NodeId: node, VolumeCapability: use, VolumeContext: pv.Spec.CSI.VolumeAttributes,
	})
	if err != nil {
		return err
	}
	// The node may have been lost while the driver was slow.
	if err := c.checkInService(ctx, node); err != nil {
		return err
	}
	attached := a.DeepCopy()
	attached.Status = storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: published.GetPublishContext()}
	if _, err := c.Client.StorageV1().VolumeAttachments().UpdateStatus(ctx, attached, metav1.UpdateOptions{}); err != nil {
		return err
	}
	c.Log.Info("attached a volume", "handle", handle, "node", node)
	return nil
}

// shareable reports whether other nodes may have the volume too. An RBD image takes
// one node, whatever a static PersistentVolume says.
func shareable(handle string, use *csi.VolumeCapability) bool {
	mode := use.GetAccessMode().GetMode()
	return strings.HasPrefix(handle, string(storage.CephFS)+":") &&
		(mode == accessModes[corev1.ReadOnlyMany] || mode == accessModes[corev1.ReadWriteMany])
}

func outOfService(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })
}

func (c *controller) checkInService(ctx context.Context, name string) error {
	node, err := c.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	switch {
	case err != nil:
		return err
	case outOfService(node):
		return fmt.Errorf("the node is out of service; once it is back, run kubectl taint node %s %s-", name, corev1.TaintNodeOutOfService)
	case c.Fenced(name):
		return errors.New("the node is fenced in Ceph until it has dropped its old mounts; see coven status")
	}
	return nil
}

// reserve puts the finalizer on a, unless another node has the volume. It checks again afterwards, because the
// previous leader may be reserving it too. Of two that race, at least one sees the other and backs off.
func (c *controller) reserve(ctx context.Context, a *storagev1.VolumeAttachment, handle string, shared bool) error {
	c.reserveMu.Lock()
	defer c.reserveMu.Unlock()
	if err := c.checkExclusive(ctx, a, handle, shared); err != nil || reservesVolume(a) {
		return err
	}
	reserved := a.DeepCopy()
	reserved.Finalizers = append(reserved.Finalizers, attachmentFinalizer)
	metav1.SetMetaDataAnnotation(&reserved.ObjectMeta, handleAnnotation, handle)
	metav1.SetMetaDataAnnotation(&reserved.ObjectMeta, sharedAnnotation, strconv.FormatBool(shared))
	reserved, err := c.Client.StorageV1().VolumeAttachments().Update(ctx, reserved, metav1.UpdateOptions{})
	if err != nil {
		return err
	}
	*a = *reserved
	return c.checkExclusive(ctx, a, handle, shared)
}

// checkExclusive fails, and removes a's reservation, if another node has the volume and either of the two needs it
// exclusively.
func (c *controller) checkExclusive(ctx context.Context, a *storagev1.VolumeAttachment, handle string, shared bool) error {
	holders, err := c.attachmentsReserving(ctx, handle)
	if err != nil {
		return err
	}
	for _, other := range holders {
		if other.Spec.NodeName == a.Spec.NodeName || shared && other.Annotations[sharedAnnotation] == "true" {
			continue
		}
		if err := c.unreserve(ctx, a); err != nil {
			return err
		}
		return fmt.Errorf("node %s has it, as PersistentVolume %s, and it takes one node at a time; stop the pods that use it there",
			other.Spec.NodeName, *other.Spec.Source.PersistentVolumeName)
	}
	return nil
}

func (c *controller) unreserve(ctx context.Context, a *storagev1.VolumeAttachment) error {
	if !hasFinalizer(a, attachmentFinalizer) {
		return nil
	}
	free := a.DeepCopy()
	dropFinalizer(free, attachmentFinalizer)
	free, err := c.Client.StorageV1().VolumeAttachments().Update(ctx, free, metav1.UpdateOptions{})
	if err == nil {
		*a = *free
	}
	return unlessGone(err)
}

// attachmentsReserving lists the attachments that reserve a volume, through any PersistentVolume.
func (c *controller) attachmentsReserving(ctx context.Context, handle string) ([]storagev1.VolumeAttachment, error) {
	all, err := listAttachments(ctx, c.Client)
	if err != nil {
		return nil, err
	}
	var found []storagev1.VolumeAttachment
	for _, a := range all {
		if !reservesVolume(&a) {
			continue
		}
		other, err := handleOf(ctx, c.Client, &a)
		if err != nil {
			return nil, err
		}
		if other == handle {
			found = append(found, a)
		}
	}
	return found, nil
}

// handleOf returns an attachment's volume handle. If its annotation was removed, it reads the PersistentVolume.
func handleOf(ctx context.Context, client kubernetes.Interface, a *storagev1.VolumeAttachment) (string, error) {
	if handle := a.Annotations[handleAnnotation]; handle != "" {
		return handle, nil
	}
	pv, err := client.CoreV1().PersistentVolumes().Get(ctx, *a.Spec.Source.PersistentVolumeName, metav1.GetOptions{})
	if err == nil && !ownVolume(pv) {
		err = errors.New("its PersistentVolume is another driver's")
	}
	if err != nil {
		return "", fmt.Errorf("cannot tell which volume VolumeAttachment %s holds: %w; once it is unmounted, delete that and its finalizer", a.Name, err)
	}
	return pv.Spec.CSI.VolumeHandle, nil
}
