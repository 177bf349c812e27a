package volumes

import (
	"context"
	"fmt"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"coven/shared/storage"
)

// Upstream's snapshot-controller makes a VolumeSnapshotContent for each VolumeSnapshot. This file does the driver's
// side: it takes and deletes the snapshot in Ceph, and reports that in the content.
const (
	// contentFinalizer is added by upstream's controller, and removed by the driver's side.
	contentFinalizer = snapshotPrefix + "volumesnapshotcontent-bound-protection"
	// releasedAnnotation is how upstream's controller says that the content's VolumeSnapshot is being deleted.
	releasedAnnotation = snapshotPrefix + "volumesnapshot-being-deleted"
	snapshotPrefix     = "snapshot.storage.kubernetes.io/"
	// fsTypeAnnotation keeps the file system of a snapshot's volume, for restoring it once that volume is gone.
	fsTypeAnnotation = storage.Driver + "/fs-type"
)

type snapshotContent = snapshotv1.VolumeSnapshotContent

func ownContent(c *snapshotContent) bool { return c.Spec.Driver == storage.Driver }

func isReady(c *snapshotContent) bool {
	return c.Status != nil && c.Status.SnapshotHandle != nil && c.Status.ReadyToUse != nil && *c.Status.ReadyToUse
}

func needsWork(c *snapshotContent) bool {
	if c.DeletionTimestamp != nil {
		return ownContent(c) && hasFinalizer(c, contentFinalizer)
	}
	return ownContent(c) && !isReady(c)
}

func snapshotName(c *snapshotContent) string { return "snapshot-" + string(c.UID) }

// snapshotHandle is where the content's snapshot is, or will be.
func snapshotHandle(c *snapshotContent) string {
	switch source := c.Spec.Source; {
	case c.Status != nil && c.Status.SnapshotHandle != nil:
		return *c.Status.SnapshotHandle
	case source.SnapshotHandle != nil:
		return *source.SnapshotHandle
	case source.VolumeHandle != nil:
		return storage.SnapshotHandle(*source.VolumeHandle, snapshotName(c))
	}
	return ""
}

func (c *controller) syncContent(ctx context.Context, name cache.ObjectName) error {
	content, err := c.Snapshots.VolumeSnapshotContents().Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil || !needsWork(content) {
		return unlessGone(err)
	}
	about := corev1.ObjectReference{APIVersion: snapshotv1.SchemeGroupVersion.String(), Kind: "VolumeSnapshotContent", Name: content.Name, UID: content.UID}
	if content.DeletionTimestamp != nil {
		return c.warn(ctx, about, "SnapshotDeleteFailed", c.deleteSnapshot(ctx, content))
	}
	return c.warn(ctx, about, "SnapshotCreationFailed", c.readySnapshot(ctx, content))
}

// readySnapshot takes a content's snapshot, or finds the one that it adopts, and saves the outcome in its status.
// Upstream's controller copies that to the VolumeSnapshot.
func (c *controller) readySnapshot(ctx context.Context, content *snapshotContent) (err error) {
	var made *csi.Snapshot
	var failure error
	if handle := content.Spec.Source.SnapshotHandle; handle != nil {
		found, err := c.driver.GetSnapshot(ctx, &csi.GetSnapshotRequest{SnapshotId: *handle})
		made, failure = found.GetSnapshot(), err
	} else {
		if content, err = c.protectContent(ctx, content); err != nil {
			return err
		}
		made, failure = c.takeSnapshot(ctx, content)
	}
	if failure != nil {
		return c.saveFailure(ctx, content, failure)
	}
	content.Status = &snapshotv1.VolumeSnapshotContentStatus{
		SnapshotHandle: new(made.GetSnapshotId()), ReadyToUse: new(made.GetReadyToUse()), CreationTime: new(made.GetCreationTime().AsTime().UnixNano()),
	}
	if size := made.GetSizeBytes(); size > 0 {
		content.Status.RestoreSize = &size
	}
	if _, err := c.Snapshots.VolumeSnapshotContents().UpdateStatus(ctx, content, metav1.UpdateOptions{}); err != nil {
		return fmt.Errorf("cannot save the snapshot's status: %w", err)
	}
	c.Log.Info("a snapshot is ready", "content", content.Name, "handle", made.GetSnapshotId())
	return nil
}

// protectContent adds the finalizer before the snapshot is taken, since upstream's controller may not have yet.
func (c *controller) protectContent(ctx context.Context, content *snapshotContent) (*snapshotContent, error) {
	if hasFinalizer(content, contentFinalizer) && metav1.HasAnnotation(content.ObjectMeta, fsTypeAnnotation) {
		return content, nil
	}
	volumes, err := listVolumes(ctx, c.Client)
	if err != nil {
		return nil, err
	}
	fsType := ""
	for _, pv := range volumes {
		if handle := content.Spec.Source.VolumeHandle; handle != nil && *handle == pv.Spec.CSI.VolumeHandle {
			fsType = pv.Spec.CSI.FSType
		}
	}
	metav1.SetMetaDataAnnotation(&content.ObjectMeta, fsTypeAnnotation, fsType)
	if !hasFinalizer(content, contentFinalizer) {
		content.Finalizers = append(content.Finalizers, contentFinalizer)
	}
	if content, err = c.Snapshots.VolumeSnapshotContents().Update(ctx, content, metav1.UpdateOptions{}); err != nil {
		return nil, fmt.Errorf("cannot put a finalizer on the content: %w", err)
	}
	return content, nil
}

func (c *controller) takeSnapshot(ctx context.Context, content *snapshotContent) (*csi.Snapshot, error) {
	request := &csi.CreateSnapshotRequest{Name: snapshotName(content), SourceVolumeId: ptr.Deref(content.Spec.Source.VolumeHandle, "")}
	if name := content.Spec.VolumeSnapshotClassName; name != nil {
		class, err := c.Snapshots.VolumeSnapshotClasses().Get(ctx, *name, metav1.GetOptions{})
		if err != nil {
			return nil, fmt.Errorf("cannot read VolumeSnapshotClass %q: %w", *name, err)
		}
		request.Parameters = class.Parameters
	}
	reply, err := c.driver.CreateSnapshot(ctx, request)
	return reply.GetSnapshot(), err
}

// saveFailure puts an error in the content's status unless it is there, and returns it.
func (c *controller) saveFailure(ctx context.Context, content *snapshotContent, failure error) error {
	if s := content.Status; shouldReport(ctx, failure) && (s == nil || s.Error == nil || ptr.Deref(s.Error.Message, "") != failure.Error()) {
		content.Status = &snapshotv1.VolumeSnapshotContentStatus{
			ReadyToUse: new(false), Error: &snapshotv1.VolumeSnapshotError{Time: new(metav1.Now()), Message: new(failure.Error())},
		}
		// If this fails, the next pass saves the status again.
		_, _ = c.Snapshots.VolumeSnapshotContents().UpdateStatus(ctx, content, metav1.UpdateOptions{})
	}
	return failure
}

// deleteSnapshot carries out the deletion policy of a content that is being deleted, and lets it go.
func (c *controller) deleteSnapshot(ctx context.Context, content *snapshotContent) error {
	if bound, err := c.isBound(ctx, content); err != nil || bound {
		c.contents.AddAfter(cache.MetaObjectToName(content), lastRetry)
		return err
	}
	handle := snapshotHandle(content)
	// A snapshot that never became ready holds nothing to retain, and no object would name it. An adopted one
	// that was never found is left alone.
	deletes := content.Spec.DeletionPolicy == snapshotv1.VolumeSnapshotContentDelete
	if !isReady(content) {
		deletes = content.Spec.Source.VolumeHandle != nil
	}
	if deletes {
		err := c.checkNoOtherContent(ctx, content)
		if err == nil {
			_, err = c.driver.DeleteSnapshot(ctx, &csi.DeleteSnapshotRequest{SnapshotId: handle})
		}
		if err != nil {
			return fmt.Errorf("cannot delete snapshot %s: %w", handle, err)
		}
	}
	dropFinalizer(content, contentFinalizer)
	if _, err := c.Snapshots.VolumeSnapshotContents().Update(ctx, content, metav1.UpdateOptions{}); unlessGone(err) != nil {
		return fmt.Errorf("cannot take the finalizer off the content: %w", err)
	}
	if deletes {
		c.Log.Info("deleted a snapshot", "handle", handle)
	} else {
		c.Log.Info("left a retained snapshot in Ceph", "handle", handle)
	}
	return nil
}

// isBound reports whether a VolumeSnapshot still needs the content.
func (c *controller) isBound(ctx context.Context, content *snapshotContent) (bool, error) {
	ref := content.Spec.VolumeSnapshotRef
	if ref.UID == "" || metav1.HasAnnotation(content.ObjectMeta, releasedAnnotation) {
		return false, nil
	}
	snapshot, err := c.Snapshots.VolumeSnapshots(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil && snapshot.UID == ref.UID, err
}

// checkNoOtherContent fails if another content still refers to the snapshot, as when it is shared with a second namespace.
func (c *controller) checkNoOtherContent(ctx context.Context, content *snapshotContent) error {
	all, err := listContents(ctx, c.Snapshots)
	if err != nil {
		return err
	}
	var others []string
	for _, other := range all {
		if other.UID != content.UID && snapshotHandle(&other) == snapshotHandle(content) {
			if bound, err := c.isBound(ctx, &other); err != nil {
				return err
			} else if bound || other.DeletionTimestamp == nil {
				others = append(others, other.Name)
			}
		}
	}
	if len(others) > 0 {
		return fmt.Errorf("VolumeSnapshotContent %s still refers to it; delete that, or set this one's deletion policy to Retain", strings.Join(others, ", "))
	}
	return nil
}
