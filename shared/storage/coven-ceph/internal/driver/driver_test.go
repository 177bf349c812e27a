package driver

import (
	"context"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"coven/shared/storage/coven-ceph/internal/volume"
)

func TestWorkOutlivesItsCallerAndKeepsOthersOut(t *testing.T) {
	var o operations
	proceed, outcome := make(chan struct{}), make(chan error, 1)
	briefly := func(work func(context.Context) error) codes.Code {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		return volume.Code(o.run(ctx, "delete", "a", work))
	}
	first := briefly(func(ctx context.Context) error {
		<-proceed
		outcome <- ctx.Err()
		return nil
	})
	nothing := func(context.Context) error { return nil }
	if second := briefly(nothing); first != codes.DeadlineExceeded || second != codes.Aborted {
		t.Errorf("got %s, then %s", first, second)
	}
	if err := o.run(t.Context(), "delete", "b", nothing); err != nil {
		t.Error(err)
	}
	close(proceed)
	if err := o.run(t.Context(), "delete", "a", nothing); err != nil || <-outcome != nil {
		t.Errorf("the work was cut short, or kept the volume: %v", err)
	}
}

func TestRequestsThatAreRefused(t *testing.T) {
	for name, change := range map[string]func(*csi.CreateVolumeRequest, *csi.VolumeCapability){
		"":                     func(*csi.CreateVolumeRequest, *csi.VolumeCapability) {},
		"an unknown parameter": func(r *csi.CreateVolumeRequest, _ *csi.VolumeCapability) { r.Parameters["pool"] = "x" },
		"an unknown type":      func(r *csi.CreateVolumeRequest, _ *csi.VolumeCapability) { r.Parameters["type"] = "nfs" },
		"an attribute class": func(r *csi.CreateVolumeRequest, _ *csi.VolumeCapability) {
			r.MutableParameters = map[string]string{"iops": "1"}
		},
		"btrfs": func(_ *csi.CreateVolumeRequest, c *csi.VolumeCapability) { c.GetMount().FsType = "btrfs" },
		"a shared image": func(_ *csi.CreateVolumeRequest, c *csi.VolumeCapability) {
			c.AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
		},
		"a folder as a device": func(r *csi.CreateVolumeRequest, c *csi.VolumeCapability) {
			r.Parameters["type"], c.AccessType = "cephfs", &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
		},
	} {
		capability := &csi.VolumeCapability{
			AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
			AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
		}
		request := &csi.CreateVolumeRequest{
			Name: "pvc", VolumeCapabilities: []*csi.VolumeCapability{capability}, Parameters: map[string]string{"csi.storage.k8s.io/pvc/name": "x"},
		}
		change(request, capability)
		if _, _, err := new(Controller).plan(request); (volume.Code(err) == codes.InvalidArgument) != (name != "") {
			t.Errorf("%q: got %v", name, err)
		}
	}
}
