package volumes

import (
	"context"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"coven/shared/storage"
)

// Precaution is what must happen before a volume leaves a node.
type Precaution int

// The precautions.
const (
	NoPrecaution Precaution = iota
	FenceNode
	AwaitUnmount
)

// PrecautionFor decides what must happen before a detach. node is nil if the Node is deleted. The kubelet lists a
// volume as in use from before it mounts it until it has unmounted it, and never mounts one that was not attached.
func PrecautionFor(node *corev1.Node, handle string, attached bool) Precaution {
	name := corev1.UniqueVolumeName("kubernetes.io/csi/" + storage.Driver + "^" + handle)
	switch {
	case node != nil && outOfService(node) && !ready(node):
		return FenceNode
	case !attached || node != nil && !slices.Contains(node.Status.VolumesInUse, name):
		return NoPrecaution
	case node == nil || outOfService(node):
		return FenceNode
	}
	return AwaitUnmount
}

func ready(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func (c *controller) detach(ctx context.Context, a *storagev1.VolumeAttachment) error {
	handle, err := handleOf(ctx, c.Client, a)
	if err != nil {
		return err
	}
	name := a.Spec.NodeName
	node, err := c.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		node = nil
	} else if err != nil {
		return err
	}
	switch PrecautionFor(node, handle, a.Status.Attached) {
	case AwaitUnmount:
		return fmt.Errorf("the node may still be writing to it; if the node is lost, remove its unit with --force, or run kubectl taint node %s %s=nodeshutdown:NoExecute",
			name, corev1.TaintNodeOutOfService)
	case FenceNode:
		if err := c.fence(ctx, name); err != nil {
			return fmt.Errorf("the node is lost, and not yet fenced: %w", err)
		}
	}
	_, err = c.driver.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{
		VolumeId: handle, NodeId: name, Secrets: storage.DetachSecrets(c.Addresses(name)...),
	})
	if err != nil && status.Code(err) != codes.NotFound {
		return err
	}
	volume := cache.ObjectName{Name: *a.Spec.Source.PersistentVolumeName}
	if err := c.unreserve(ctx, a); err != nil {
		return err
	}
	c.Log.Info("detached a volume", "handle", handle, "node", name)
	c.volumes.Add(volume)
	return nil
}

func (c *controller) fence(ctx context.Context, node string) error {
	all, err := listAttachments(ctx, c.Client)
	if err != nil {
		return err
	}
	var handles []string
	for _, a := range all {
		if a.Spec.NodeName != node || !reservesVolume(&a) {
			continue
		}
		handle, err := handleOf(ctx, c.Client, &a)
		if err != nil {
			return err
		}
		handles = append(handles, handle)
	}
	slices.Sort(handles)
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return c.Fence(ctx, node, slices.Compact(handles))
}
