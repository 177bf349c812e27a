package driver

import (
	"context"
	"log/slog"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/timestamppb"

	"coven/shared/storage"
	"coven/shared/storage/coven-ceph/internal/volume"
)

// Snapshots is the calls that the controller makes to Ceph for snapshots. Every method is idempotent.
type Snapshots interface {
	CreateSnapshot(context.Context, volume.Snapshot) (volume.SnapshotInfo, error)
	FindSnapshot(context.Context, volume.Snapshot) (volume.SnapshotInfo, error)
	OwnSnapshot(ctx context.Context, name string) (*volume.Snapshot, error)
	DeleteSnapshot(context.Context, volume.Snapshot) error
}

// CreateSnapshot takes a snapshot, which is ready at once.
func (c *Controller) CreateSnapshot(ctx context.Context, req *csi.CreateSnapshotRequest) (*csi.CreateSnapshotResponse, error) {
	h, err := handleOf(req.GetSourceVolumeId(), requiredFields{"name": req.GetName() != ""})
	if err != nil {
		return nil, err
	}
	if name := unknownParameter(req.GetParameters()); name != "" {
		return nil, invalid("the snapshot's class has the unknown parameter %q; it takes none", name)
	}
	s := volume.Snapshot{Volume: h, Name: storage.SnapshotName(req.GetName())}
	info, err := c.takeSnapshot(ctx, s)
	if err != nil {
		return nil, err
	}
	slog.Info("took a snapshot", "snapshot", s, "name", req.GetName())
	return &csi.CreateSnapshotResponse{Snapshot: describe(s, info)}, nil
}

// takeSnapshot and deleteSnapshot count as operations on the snapshot's volume, so neither overlaps its deletion.
func (c *Controller) takeSnapshot(ctx context.Context, s volume.Snapshot) (volume.SnapshotInfo, error) {
	var info volume.SnapshotInfo
	err := c.operations.run(ctx, "take a snapshot of", s.Volume.String(), func(ctx context.Context) (err error) {
		info, err = c.Snapshots.CreateSnapshot(ctx, s)
		return err
	})
	if err != nil {
		return volume.SnapshotInfo{}, err
	}
	return info, nil
}

func (c *Controller) deleteSnapshot(ctx context.Context, s volume.Snapshot) error {
	return c.operations.run(ctx, "delete the snapshot "+s.Name+" of", s.Volume.String(), func(ctx context.Context) error {
		if err := c.Snapshots.DeleteSnapshot(ctx, s); err != nil {
			return err
		}
		slog.Info("deleted", "snapshot", s)
		return nil
	})
}

// DeleteSnapshot succeeds only once nothing of the snapshot is left.
func (c *Controller) DeleteSnapshot(ctx context.Context, req *csi.DeleteSnapshotRequest) (*csi.DeleteSnapshotResponse, error) {
	s, err := snapshotOf(req.GetSnapshotId())
	if err != nil {
		return &csi.DeleteSnapshotResponse{}, unlessMalformed(err)
	}
	return &csi.DeleteSnapshotResponse{}, c.deleteSnapshot(ctx, s)
}

// GetSnapshot describes a snapshot, whoever took it.
func (c *Controller) GetSnapshot(ctx context.Context, req *csi.GetSnapshotRequest) (*csi.GetSnapshotResponse, error) {
	s, err := snapshotOf(req.GetSnapshotId())
	if err != nil {
		return nil, err
	}
	var info volume.SnapshotInfo
	err = c.operations.run(ctx, "find", s.String(), func(ctx context.Context) (err error) {
		info, err = c.Snapshots.FindSnapshot(ctx, s)
		return err
	})
	if err != nil {
		return nil, err
	}
	return &csi.GetSnapshotResponse{Snapshot: describe(s, info)}, nil
}

func snapshotOf(id string) (volume.Snapshot, error) {
	if err := (requiredFields{"snapshot id": id != ""}).check(); err != nil {
		return volume.Snapshot{}, err
	}
	return volume.ParseSnapshot(id)
}

func describe(s volume.Snapshot, info volume.SnapshotInfo) *csi.Snapshot {
	return &csi.Snapshot{
		SnapshotId: s.String(), SourceVolumeId: s.Volume.String(),
		SizeBytes: info.Size, CreationTime: timestamppb.New(info.Created), ReadyToUse: true,
	}
}
