package driver

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"coven/shared/storage/coven-ceph/internal/attach"
)

// Node is CSI's Node service.
type Node struct {
	csi.UnimplementedNodeServer
	Machine *attach.Machine

	// Measuring can hang on a mount, so it is serialized apart and never blocks an unstage.
	operations, measurements operations
}

// NodeGetInfo names the node.
func (n *Node) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: n.Machine.Config.Node}, nil
}

// NodeGetCapabilities lists what the node does.
func (*Node) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	reply := &csi.NodeGetCapabilitiesResponse{}
	for _, t := range []csi.NodeServiceCapability_RPC_Type{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME,
		csi.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		csi.NodeServiceCapability_RPC_EXPAND_VOLUME,
		csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	} {
		reply.Capabilities = append(reply.Capabilities, &csi.NodeServiceCapability{
			Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: t}},
		})
	}
	return reply, nil
}

// NodeStageVolume attaches a volume to the machine.
func (n *Node) NodeStageVolume(ctx context.Context, req *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	h, err := handleOf(req.GetVolumeId(), requiredFields{"staging path": req.GetStagingTargetPath() != "", "capability": req.GetVolumeCapability() != nil})
	if err != nil {
		return nil, err
	}
	return &csi.NodeStageVolumeResponse{}, n.operations.run(ctx, "stage", h.String(), func(ctx context.Context) error {
		use, err := useOf(h.Kind, req.GetVolumeCapability())
		if err != nil {
			return err
		}
		return n.Machine.Stage(ctx, h, req.GetStagingTargetPath(), use)
	})
}

// NodeUnstageVolume takes a volume off the machine.
func (n *Node) NodeUnstageVolume(ctx context.Context, req *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	h, err := handleOf(req.GetVolumeId(), requiredFields{"staging path": req.GetStagingTargetPath() != ""})
	if err != nil {
		return &csi.NodeUnstageVolumeResponse{}, unlessMalformed(err)
	}
	return &csi.NodeUnstageVolumeResponse{}, n.operations.run(ctx, "unstage", h.String(), func(ctx context.Context) error {
		return n.Machine.Unstage(ctx, h, req.GetStagingTargetPath())
	})
}

// NodePublishVolume gives a staged volume to a pod.
func (n *Node) NodePublishVolume(ctx context.Context, req *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	h, err := handleOf(req.GetVolumeId(), requiredFields{
		"staging path": req.GetStagingTargetPath() != "", "target path": req.GetTargetPath() != "", "capability": req.GetVolumeCapability() != nil,
	})
	if err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, n.operations.run(ctx, "publish", h.String(), func(ctx context.Context) error {
		use, err := useOf(h.Kind, req.GetVolumeCapability())
		if err != nil {
			return err
		}
		if req.GetReadonly() {
			use.Flags = append(use.Flags, "ro")
		}
		return n.Machine.Publish(ctx, h, req.GetStagingTargetPath(), req.GetTargetPath(), use)
	})
}

// NodeUnpublishVolume takes a volume from a pod.
func (n *Node) NodeUnpublishVolume(ctx context.Context, req *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	h, err := handleOf(req.GetVolumeId(), requiredFields{"target path": req.GetTargetPath() != ""})
	if err != nil {
		return &csi.NodeUnpublishVolumeResponse{}, unlessMalformed(err)
	}
	return &csi.NodeUnpublishVolumeResponse{}, n.operations.run(ctx, "unpublish", h.String(), func(context.Context) error {
		return n.Machine.Unpublish(h, req.GetTargetPath())
	})
}

// NodeExpandVolume grows the device and its file system.
func (n *Node) NodeExpandVolume(ctx context.Context, req *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	h, err := handleOf(req.GetVolumeId(), requiredFields{"volume path": req.GetVolumePath() != ""})
	if err != nil {
		return nil, err
	}
	var size int64
	err = n.operations.run(ctx, "grow", h.String(), func(ctx context.Context) (err error) {
		size, err = n.Machine.Expand(ctx, h, req.GetVolumePath(), req.GetCapacityRange().GetRequiredBytes())
		return err
	})
	if err != nil {
		return nil, err
	}
	return &csi.NodeExpandVolumeResponse{CapacityBytes: size}, nil
}

// NodeGetVolumeStats measures a volume.
func (n *Node) NodeGetVolumeStats(ctx context.Context, req *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	h, err := handleOf(req.GetVolumeId(), requiredFields{"volume path": req.GetVolumePath() != ""})
	if err != nil {
		return nil, err
	}
	var bytes, inodes attach.Amount
	err = n.measurements.run(ctx, "measure", h.String(), func(context.Context) (err error) {
		bytes, inodes, err = n.Machine.Usage(h, req.GetVolumePath())
		return err
	})
	if err != nil {
		return nil, err
	}
	usage := []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: bytes.Total, Used: bytes.Used, Available: bytes.Available}}
	if inodes.Total > 0 {
		usage = append(usage, &csi.VolumeUsage{Unit: csi.VolumeUsage_INODES, Total: inodes.Total, Used: inodes.Used, Available: inodes.Available})
	}
	return &csi.NodeGetVolumeStatsResponse{Usage: usage}, nil
}
