package driver

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"coven/shared/storage"
	"coven/shared/storage/coven-ceph/internal/volume"
)

// Volumes is the calls that the controller makes to Ceph. Every method is idempotent.
type Volumes interface {
	Create(ctx context.Context, h volume.Handle, size int64) (actual int64, err error)
	Grow(ctx context.Context, h volume.Handle, size int64) (actual int64, err error)
	Copy(ctx context.Context, to volume.Handle, from volume.Snapshot, size int64) error
	Discard(context.Context, volume.Handle) (finishedSize int64, err error)
	Find(context.Context, volume.Handle) error
	Detach(ctx context.Context, h volume.Handle, node string, addresses []netip.Addr) error
	Delete(context.Context, volume.Handle) error
}

// Controller is CSI's Controller service.
type Controller struct {
	csi.UnimplementedControllerServer
	Config    storage.Config
	Volumes   Volumes
	Snapshots Snapshots

	operations operations
	copies     copies
}

// ControllerGetCapabilities lists what the controller does.
func (*Controller) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	reply := &csi.ControllerGetCapabilitiesResponse{}
	for _, t := range []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME,
		csi.ControllerServiceCapability_RPC_EXPAND_VOLUME,
		csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		csi.ControllerServiceCapability_RPC_GET_SNAPSHOT,
		csi.ControllerServiceCapability_RPC_CLONE_VOLUME,
	} {
		reply.Capabilities = append(reply.Capabilities, &csi.ControllerServiceCapability{
			Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: t}},
		})
	}
	return reply, nil
}

// CreateVolume makes an image or a folder, which is empty or a copy of its source.
func (c *Controller) CreateVolume(ctx context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	h, size, err := c.plan(req)
	if err != nil {
		return nil, fmt.Errorf("cannot create the volume: %w", err)
	}
	content := req.GetVolumeContentSource()
	if content != nil {
		size, err = c.createFrom(ctx, h, content, size)
	} else {
		size, err = c.createEmpty(ctx, h, size)
	}
	if err != nil {
		return nil, err
	}
	if !rangeOf(req.GetCapacityRange()).Holds(size) {
		return nil, volume.Errorf(codes.AlreadyExists, "cannot create %s: it exists with %d bytes; ask for that size, or use another name", h, size)
	}
	slog.Info("created", "volume", h, "name", req.GetName(), "bytes", size)
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: h.String(), CapacityBytes: size, ContentSource: content}}, nil
}

// createEmpty returns the size that the volume has.
func (c *Controller) createEmpty(ctx context.Context, h volume.Handle, size int64) (int64, error) {
	var actual int64
	err := c.operations.run(ctx, "create", h.String(), func(ctx context.Context) (err error) {
		actual, err = c.Volumes.Create(ctx, h, size)
		return err
	})
	if err != nil {
		return 0, err
	}
	return actual, nil
}

func (c *Controller) plan(req *csi.CreateVolumeRequest) (h volume.Handle, size int64, err error) {
	if err := (requiredFields{"name": req.GetName() != "", "capabilities": len(req.GetVolumeCapabilities()) > 0}).check(); err != nil {
		return h, 0, err
	}
	if len(req.GetMutableParameters()) > 0 {
		return h, 0, invalid("attribute classes are not supported; leave them out of the claim")
	}
	kind, err := kindOf(req.GetParameters())
	if err != nil {
		return h, 0, err
	}
	var least int64
	for _, capability := range req.GetVolumeCapabilities() {
		use, err := useOf(kind, capability)
		if err != nil {
			return h, 0, err
		}
		if kind == storage.RBD && !use.Block {
			least = max(least, use.FSType.MinSize())
		}
	}
	size, err = rangeOf(req.GetCapacityRange()).Pick(least)
	return volume.Derive(c.Config, kind, req.GetName()), size, err
}

// DeleteVolume succeeds only once nothing of the volume is left, but for what its snapshots need. That goes with
// the last of them.
func (c *Controller) DeleteVolume(ctx context.Context, req *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	h, err := handleOf(req.GetVolumeId(), requiredFields{})
	if err != nil {
		return &csi.DeleteVolumeResponse{}, unlessMalformed(err)
	}
	return &csi.DeleteVolumeResponse{}, c.operations.run(ctx, "delete", h.String(), func(ctx context.Context) error {
		if err := c.Volumes.Delete(ctx, h); err != nil {
			return err
		}
		slog.Info("deleted", "volume", h)
		c.copies.setFailure(h, nil)
		return c.deleteCloneSnapshot(ctx, h)
	})
}

// ControllerPublishVolume only checks that the volume exists. A second node is kept out by the image's lock, which
// is taken at staging.
func (c *Controller) ControllerPublishVolume(ctx context.Context, req *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	h, err := handleOf(req.GetVolumeId(), requiredFields{"node id": req.GetNodeId() != "", "capability": req.GetVolumeCapability() != nil})
	if err != nil {
		return nil, err
	}
	return &csi.ControllerPublishVolumeResponse{}, c.operations.run(ctx, "attach", h.String(), func(ctx context.Context) error {
		if _, err := useOf(h.Kind, req.GetVolumeCapability()); err != nil {
			return err
		}
		return c.Volumes.Find(ctx, h)
	})
}

// ControllerUnpublishVolume ends a node's claim on an image, and breaks a lock that it has left.
func (c *Controller) ControllerUnpublishVolume(ctx context.Context, req *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	h, err := handleOf(req.GetVolumeId(), requiredFields{})
	if err != nil {
		return &csi.ControllerUnpublishVolumeResponse{}, unlessMalformed(err)
	}
	return &csi.ControllerUnpublishVolumeResponse{}, c.operations.run(ctx, "detach", h.String(), func(ctx context.Context) error {
		addresses, err := storage.DetachAddresses(req.GetSecrets())
		if err != nil {
			return volume.Errorf(codes.InvalidArgument, "the node's addresses are malformed: %w", err)
		}
		return c.Volumes.Detach(ctx, h, req.GetNodeId(), addresses)
	})
}

// ControllerExpandVolume grows an image or raises a quota. It never shrinks.
func (c *Controller) ControllerExpandVolume(ctx context.Context, req *csi.ControllerExpandVolumeRequest) (*csi.ControllerExpandVolumeResponse, error) {
	wanted := rangeOf(req.GetCapacityRange())
	h, err := handleOf(req.GetVolumeId(), requiredFields{"size": wanted != volume.Range{}})
	if err != nil {
		return nil, err
	}
	var size int64
	err = c.operations.run(ctx, "grow", h.String(), func(ctx context.Context) (err error) {
		if size, err = wanted.Pick(0); err != nil {
			return err
		}
		if size, err = c.Volumes.Grow(ctx, h, size); err != nil {
			return err
		}
		slog.Info("grew", "volume", h, "bytes", size)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &csi.ControllerExpandVolumeResponse{CapacityBytes: size, NodeExpansionRequired: h.Kind == storage.RBD}, nil
}

// ValidateVolumeCapabilities says whether a volume supports the capabilities.
func (c *Controller) ValidateVolumeCapabilities(ctx context.Context, req *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	h, err := handleOf(req.GetVolumeId(), requiredFields{"capabilities": len(req.GetVolumeCapabilities()) > 0})
	if err != nil {
		return nil, err
	}
	if err := c.operations.run(ctx, "validate", h.String(), func(ctx context.Context) error { return c.Volumes.Find(ctx, h) }); err != nil {
		return nil, err
	}
	for _, capability := range req.GetVolumeCapabilities() {
		if _, refusal := useOf(h.Kind, capability); refusal != nil {
			return &csi.ValidateVolumeCapabilitiesResponse{Message: refusal.Error()}, nil //nolint:nilerr // CSI wants the refusal in the response.
		}
	}
	return &csi.ValidateVolumeCapabilitiesResponse{
		Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: req.GetVolumeCapabilities()},
	}, nil
}
