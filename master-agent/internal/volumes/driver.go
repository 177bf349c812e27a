package volumes

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
)

// dial makes a client, which connects at its first call.
func dial(socket string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	return grpc.NewClient("unix:"+socket, append(options,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		// By default gRPC waits up to two minutes before it reconnects to a driver that was down.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: firstRetry, Multiplier: 2, MaxDelay: time.Second},
			MinConnectTimeout: lastRetry,
		}),
		grpc.WithUnaryInterceptor(call),
	)...)
}

func call(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	limit := callTimeout
	if create, is := request.(*csi.CreateVolumeRequest); is && create.GetVolumeContentSource() != nil {
		limit = copyTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := invoke(ctx, method, request, reply, conn, options...); err != nil {
		return driverError{status.Convert(err)}
	}
	return nil
}

// driverError is the driver's answer, without gRPC's framing.
type driverError struct{ status *status.Status }

func (e driverError) GRPCStatus() *status.Status { return e.status }

func (e driverError) Error() string {
	if code := e.status.Code(); code == codes.Unavailable || code == codes.DeadlineExceeded {
		return "the storage driver or Ceph is not answering (" + e.status.Message() + "); see coven status"
	}
	return e.status.Message()
}

// isRejected reports whether the driver rejected a request before it changed anything. After any other error, the
// work may be half done. NotFound means that the pool or file system does not exist.
func isRejected(err error) bool {
	return slices.Contains([]codes.Code{codes.InvalidArgument, codes.OutOfRange, codes.NotFound}, status.Code(err))
}

var accessModes = map[corev1.PersistentVolumeAccessMode]csi.VolumeCapability_AccessMode_Mode{
	corev1.ReadWriteOncePod: csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER,
	corev1.ReadWriteOnce:    csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER,
	corev1.ReadOnlyMany:     csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY,
	corev1.ReadWriteMany:    csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER,
}

// widest returns the single access mode that allows everything in modes.
func widest(modes []corev1.PersistentVolumeAccessMode) (corev1.PersistentVolumeAccessMode, error) {
	if slices.Contains(modes, corev1.ReadWriteMany) {
		return corev1.ReadWriteMany, nil
	}
	if len(modes) == 0 || slices.Min(modes) != slices.Max(modes) {
		return "", errors.New("no CSI access mode covers its access modes; ask for only one")
	}
	return modes[0], nil
}

func isBlock(mode *corev1.PersistentVolumeMode) bool {
	return mode != nil && *mode == corev1.PersistentVolumeBlock
}

func capability(access corev1.PersistentVolumeAccessMode, block bool, fsType string, options []string) *csi.VolumeCapability {
	c := &csi.VolumeCapability{AccessMode: &csi.VolumeCapability_AccessMode{Mode: accessModes[access]}}
	if block {
		c.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	} else {
		c.AccessType = &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: fsType, MountFlags: options}}
	}
	return c
}

func capabilityOf(pv *corev1.PersistentVolume) (*csi.VolumeCapability, error) {
	access, err := widest(pv.Spec.AccessModes)
	if err != nil {
		return nil, err
	}
	return capability(access, isBlock(pv.Spec.VolumeMode), pv.Spec.CSI.FSType, pv.Spec.MountOptions), nil
}
