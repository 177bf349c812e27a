// Package driver answers CSI's calls and the kubelet's registration.
package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"coven/shared/storage"
	"coven/shared/storage/coven-ceph/internal/volume"
	"coven/shared/version"
)

// stopTimeout lets short calls finish at shutdown. A CephFS session that ends uncleanly blocks other clients for a minute.
const stopTimeout = 5 * time.Second

type endpoint struct {
	socket   string
	register func(*grpc.Server)
}

// Serve answers on socket until ctx ends.
func (c *Controller) Serve(ctx context.Context, socket string) error {
	return serve(ctx, endpoint{socket, func(s *grpc.Server) {
		csi.RegisterIdentityServer(s, identity{})
		csi.RegisterControllerServer(s, c)
	}})
}

// Serve answers on socket until ctx ends, and makes itself known to the kubelet.
func (n *Node) Serve(ctx context.Context, socket, registrationSocket string) error {
	return serve(ctx,
		endpoint{socket, func(s *grpc.Server) {
			csi.RegisterIdentityServer(s, identity{})
			csi.RegisterNodeServer(s, n)
		}},
		endpoint{registrationSocket, func(s *grpc.Server) {
			registration.RegisterRegistrationServer(s, registrar{socket: socket})
		}})
}

func serve(ctx context.Context, endpoints ...endpoint) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	for _, e := range endpoints {
		listener, err := listen(e.socket)
		if err != nil {
			return fmt.Errorf("cannot listen on %s: %w", e.socket, err)
		}
		server := grpc.NewServer(grpc.UnaryInterceptor(withCode))
		e.register(server)
		group.Go(func() error { return server.Serve(listener) })
		group.Go(func() error {
			<-ctx.Done()
			defer time.AfterFunc(stopTimeout, server.Stop).Stop()
			server.GracefulStop()
			return nil
		})
	}
	if _, err := daemon.SdNotify(true, daemon.SdNotifyReady); err != nil {
		return fmt.Errorf("cannot notify systemd: %w", err)
	}
	return group.Wait()
}

func listen(socket string) (net.Listener, error) {
	dir := filepath.Dir(socket)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	if info, err := os.Stat(dir); err == nil && info.Mode()&fs.ModeSticky != 0 {
		return nil, errors.New("its folder is shared; give the socket one of its own")
	}
	if err := os.Chmod(dir, 0o700); err != nil {
		return nil, err
	}
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return net.Listen("unix", socket)
}

func withCode(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	reply, err := handle(ctx, request)
	if _, isStatus := status.FromError(err); isStatus {
		return reply, err
	}
	return nil, status.Error(volume.Code(err), err.Error())
}

type identity struct {
	csi.UnimplementedIdentityServer
}

func (identity) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: storage.Driver, VendorVersion: version.Version}, nil
}

func (identity) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	return &csi.GetPluginCapabilitiesResponse{Capabilities: []*csi.PluginCapability{
		{Type: &csi.PluginCapability_Service_{Service: &csi.PluginCapability_Service{Type: csi.PluginCapability_Service_CONTROLLER_SERVICE}}},
		{Type: &csi.PluginCapability_VolumeExpansion_{VolumeExpansion: &csi.PluginCapability_VolumeExpansion{Type: csi.PluginCapability_VolumeExpansion_ONLINE}}},
	}}, nil
}

// Probe does not check Ceph, because restarting the driver would not fix Ceph.
func (identity) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{Ready: wrapperspb.Bool(true)}, nil
}

type registrar struct {
	registration.UnimplementedRegistrationServer
	socket string
}

func (r registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: storage.Driver, Endpoint: r.socket, SupportedVersions: []string{"1.0.0"}}, nil
}

// NotifyRegistrationStatus only logs a refusal, as the kubelet tries again.
func (registrar) NotifyRegistrationStatus(_ context.Context, s *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	if !s.GetPluginRegistered() {
		slog.Warn("the kubelet did not register the driver", "cause", s.GetError())
	}
	return &registration.RegistrationStatusResponse{}, nil
}
