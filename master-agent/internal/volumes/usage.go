package volumes

import (
	"context"
	"fmt"
	"slices"

	snapshotclient "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/typed/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"

	"coven/shared/storage"
)

// InUse counts the driver's PersistentVolumes, and claims whose volume may be half made.
func InUse(ctx context.Context, client kubernetes.Interface) (int, error) {
	// List the claims first. A claim loses its finalizer only after its PersistentVolume is saved, so no volume is missed.
	claims, err := client.CoreV1().PersistentVolumeClaims(corev1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return 0, fmt.Errorf("cannot list the claims: %w", err)
	}
	volumes, err := listVolumes(ctx, client)
	if err != nil {
		return 0, err
	}
	names := sets.New[string]()
	for _, claim := range claims.Items {
		if isProvisioning(&claim) {
			names.Insert(volumeName(&claim))
		}
	}
	for _, pv := range volumes {
		names.Insert(pv.Name)
	}
	return names.Len(), nil
}

// Snapshots counts the driver's VolumeSnapshotContents, including those that are retained or half made.
func Snapshots(ctx context.Context, client snapshotclient.SnapshotV1Interface) (int, error) {
	contents, err := listContents(ctx, client)
	return len(contents), err
}

// Stranded words the loss to each VolumeSnapshot, of any driver, if upstream's controller goes.
func Stranded(ctx context.Context, client snapshotclient.SnapshotV1Interface) (losses []string, err error) {
	list, err := client.VolumeSnapshots(corev1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, unlessGone(fmt.Errorf("cannot list the VolumeSnapshots: %w", err))
	}
	for _, s := range list.Items {
		losses = append(losses, fmt.Sprintf("keep VolumeSnapshot %s/%s and its namespace from being deleted while no snapshot-controller runs", s.Namespace, s.Name))
	}
	return losses, nil
}

// Attached lists the PersistentVolumes of the driver's that have a VolumeAttachment on a node.
func Attached(ctx context.Context, client kubernetes.Interface, node string) ([]string, error) {
	attachments, err := listAttachments(ctx, client)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, a := range attachments {
		if a.Spec.NodeName == node {
			names = append(names, *a.Spec.Source.PersistentVolumeName)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// HandlesOn lists the handles of the volumes that are attached to a node, and are not being taken from it.
func HandlesOn(ctx context.Context, client kubernetes.Interface, node string) (handles []string, err error) {
	attachments, err := listAttachments(ctx, client)
	for _, a := range attachments {
		if a.Spec.NodeName != node || !a.Status.Attached || a.DeletionTimestamp != nil {
			continue
		}
		handle, err := handleOf(ctx, client, &a)
		if err != nil {
			return nil, err
		}
		handles = append(handles, handle)
	}
	return handles, err
}

func ownVolume(pv *corev1.PersistentVolume) bool {
	return pv.Spec.CSI != nil && pv.Spec.CSI.Driver == storage.Driver
}

func ownAttachment(a *storagev1.VolumeAttachment) bool {
	return a.Spec.Attacher == storage.Driver && a.Spec.Source.PersistentVolumeName != nil
}

func listVolumes(ctx context.Context, client kubernetes.Interface) ([]corev1.PersistentVolume, error) {
	list, err := client.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot list the PersistentVolumes: %w", err)
	}
	return slices.DeleteFunc(list.Items, func(pv corev1.PersistentVolume) bool { return !ownVolume(&pv) }), nil
}

// listContents is empty on a cluster that lacks the kind.
func listContents(ctx context.Context, client snapshotclient.SnapshotV1Interface) ([]snapshotContent, error) {
	list, err := client.VolumeSnapshotContents().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, unlessGone(fmt.Errorf("cannot list the VolumeSnapshotContents: %w", err))
	}
	return slices.DeleteFunc(list.Items, func(c snapshotContent) bool { return !ownContent(&c) }), nil
}

func listAttachments(ctx context.Context, client kubernetes.Interface) ([]storagev1.VolumeAttachment, error) {
	list, err := client.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot list the VolumeAttachments: %w", err)
	}
	return slices.DeleteFunc(list.Items, func(a storagev1.VolumeAttachment) bool { return !ownAttachment(&a) }), nil
}
