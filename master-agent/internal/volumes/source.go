package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"coven/shared/storage"
)

const (
	// cloneFinalizer is on a claim while another is being cloned from it.
	cloneFinalizer = storage.Driver + "/cloning"
	// modeChangeAnnotation, on a content, lets it be restored in another volume mode.
	modeChangeAnnotation = snapshotPrefix + "allow-volume-mode-change"
)

var (
	claimKind    = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	snapshotKind = schema.GroupKind{Group: snapshotv1.GroupName, Kind: "VolumeSnapshot"}
)

// source is the data that a new volume starts with. The zero value is none.
type source struct {
	content *csi.VolumeContentSource
	// fsType is the file system in that data, if it is known. It overrides the class's.
	fsType string
}

// dataSource returns what a claim is to be filled from. The API server copies dataSource to dataSourceRef.
func dataSource(claim *corev1.PersistentVolumeClaim) (kind schema.GroupKind, name cache.ObjectName, has bool) {
	ref := claim.Spec.DataSourceRef
	if old := claim.Spec.DataSource; ref == nil && old != nil {
		ref = &corev1.TypedObjectReference{APIGroup: old.APIGroup, Kind: old.Kind, Name: old.Name}
	}
	if ref == nil {
		return kind, name, false
	}
	return schema.GroupKind{Group: ptr.Deref(ref.APIGroup, ""), Kind: ref.Kind}, cache.NewObjectName(cmp.Or(ptr.Deref(ref.Namespace, ""), claim.Namespace), ref.Name), true
}

// sourceOf finds the data of a claim's source, and checks that the claim may have it.
func (c *controller) sourceOf(ctx context.Context, claim *corev1.PersistentVolumeClaim) (from source, err error) {
	kind, name, has := dataSource(claim)
	switch {
	case !has:
		return from, nil
	case name.Namespace != claim.Namespace:
		return from, fmt.Errorf("its source is in the namespace %s; make the claim there", name.Namespace)
	case kind == snapshotKind:
		from, err = c.snapshotSource(ctx, claim, name.Name)
	case kind == claimKind:
		from, err = c.claimSource(ctx, claim, name.Name)
	default:
		return from, fmt.Errorf("only a volume populator can fill it from a %s; install one, or name a VolumeSnapshot or a claim", kind)
	}
	if err != nil {
		return from, fmt.Errorf("its source, %s %s: %w", kind.Kind, name.Name, err)
	}
	return from, nil
}

func (c *controller) snapshotSource(ctx context.Context, claim *corev1.PersistentVolumeClaim, name string) (source, error) {
	snapshot, err := c.Snapshots.VolumeSnapshots(claim.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return source{}, err
	}
	if snapshot.Status == nil || snapshot.Status.BoundVolumeSnapshotContentName == nil {
		return source{}, errSnapshotNotReady
	}
	content, err := c.Snapshots.VolumeSnapshotContents().Get(ctx, *snapshot.Status.BoundVolumeSnapshotContentName, metav1.GetOptions{})
	if err != nil {
		return source{}, err
	}
	if err := checkRestore(claim, snapshot, content); err != nil {
		return source{}, err
	}
	return source{
		fsType:  content.Annotations[fsTypeAnnotation],
		content: &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: snapshotHandle(content)}}},
	}, nil
}

var errSnapshotNotReady = errors.New("it is not ready yet; if this lasts, see its status")

// checkRestore accepts a VolumeSnapshot that is being deleted, since upstream's controller keeps it for pending claims.
func checkRestore(claim *corev1.PersistentVolumeClaim, snapshot *snapshotv1.VolumeSnapshot, content *snapshotContent) error {
	mode := content.Spec.SourceVolumeMode
	switch ref := content.Spec.VolumeSnapshotRef; {
	// Only an administrator writes a content, so this keeps a namespace from reading another's snapshot.
	case ref.UID != snapshot.UID || ref.Namespace != snapshot.Namespace:
		return fmt.Errorf("its content %s belongs to another VolumeSnapshot", content.Name)
	case !ownContent(content):
		return fmt.Errorf("it was taken by %s; use a class of that driver", content.Spec.Driver)
	case !isReady(content):
		return errSnapshotNotReady
	case mode != nil && isBlock(mode) != isBlock(claim.Spec.VolumeMode) && content.Annotations[modeChangeAnnotation] != "true":
		return fmt.Errorf("it has the volumeMode %s; ask for that, or have VolumeSnapshotContent %s annotated with %s=true", *mode, content.Name, modeChangeAnnotation)
	}
	return nil
}

func (c *controller) claimSource(ctx context.Context, claim *corev1.PersistentVolumeClaim, name string) (source, error) {
	api := c.Client.CoreV1().PersistentVolumeClaims(claim.Namespace)
	original, err := api.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return source{}, err
	}
	if original.Status.Phase != corev1.ClaimBound {
		return source{}, errors.New("it has no volume yet")
	}
	pv, err := c.Client.CoreV1().PersistentVolumes().Get(ctx, original.Spec.VolumeName, metav1.GetOptions{})
	if err != nil {
		return source{}, err
	}
	if err := checkClone(claim, original, pv); err != nil {
		return source{}, err
	}
	if !hasFinalizer(original, cloneFinalizer) {
		original.Finalizers = append(original.Finalizers, cloneFinalizer)
		if _, err := api.Update(ctx, original, metav1.UpdateOptions{}); err != nil {
			return source{}, fmt.Errorf("cannot put a finalizer on it: %w", err)
		}
	}
	return source{
		fsType:  pv.Spec.CSI.FSType,
		content: &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: pv.Spec.CSI.VolumeHandle}}},
	}, nil
}

func checkClone(claim, original *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) error {
	switch asked := original.Spec.Resources.Requests.Storage(); {
	case pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID != original.UID:
		return fmt.Errorf("its volume %s belongs to another claim", pv.Name)
	case !ownVolume(pv):
		return errors.New("its volume is not in Ceph; copy the data with a pod")
	case original.DeletionTimestamp != nil && !hasFinalizer(original, cloneFinalizer):
		return errors.New("it is being deleted")
	case isBlock(pv.Spec.VolumeMode) != isBlock(claim.Spec.VolumeMode):
		return errors.New("it has another volumeMode; ask for the same")
	case claim.Spec.Resources.Requests.Storage().Cmp(*asked) < 0 && !isProvisioning(claim):
		return fmt.Errorf("it asks for %s; ask for at least that", asked)
	}
	return nil
}

// releaseOriginal takes the finalizer off a claim once no clone waits for it.
func (c *controller) releaseOriginal(ctx context.Context, original *corev1.PersistentVolumeClaim) error {
	api, name := c.Client.CoreV1().PersistentVolumeClaims(original.Namespace), cache.MetaObjectToName(original)
	claims, err := api.List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("cannot list the claims: %w", err)
	}
	waiting := slices.IndexFunc(claims.Items, func(claim corev1.PersistentVolumeClaim) bool {
		kind, from, _ := dataSource(&claim)
		return kind == claimKind && from == name && wantsVolume(&claim)
	})
	if waiting >= 0 {
		if original.DeletionTimestamp != nil {
			c.event(ctx, claimReference(original), corev1.EventTypeNormal, "CloneInProgress",
				"The claim stays until its clone "+claims.Items[waiting].Name+" is bound or deleted")
		}
		c.claims.AddAfter(name, clonePoll)
		return nil
	}
	dropFinalizer(original, cloneFinalizer)
	_, err = api.Update(ctx, original, metav1.UpdateOptions{})
	return unlessGone(err)
}
