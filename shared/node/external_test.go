package node

import (
	"context"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"coven/shared/agent/phase"
	"coven/shared/health"
	"coven/shared/relation"
	"coven/shared/spec"
)

// otherRuntime is not containerd, and has the images whose names start with "has".
type otherRuntime struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	runtimeapi.UnimplementedImageServiceServer
}

func (otherRuntime) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	return &runtimeapi.VersionResponse{RuntimeName: "cri-o"}, nil
}

func (otherRuntime) ImageStatus(_ context.Context, r *runtimeapi.ImageStatusRequest) (*runtimeapi.ImageStatusResponse, error) {
	if strings.HasPrefix(r.GetImage().GetImage(), "has") {
		return &runtimeapi.ImageStatusResponse{Image: &runtimeapi.Image{Id: "1"}}, nil
	}
	return &runtimeapi.ImageStatusResponse{}, nil
}

func serveOtherRuntime(t *testing.T, socket string) {
	t.Helper()
	l, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	runtimeapi.RegisterRuntimeServiceServer(server, otherRuntime{})
	runtimeapi.RegisterImageServiceServer(server, otherRuntime{})
	go func() { _ = server.Serve(l) }()
	t.Cleanup(server.Stop)
}

func TestOnlyASilentRuntimeIsReportedAsDown(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	r := runtimeAt(socket)
	_, err := r.listImages(t.Context())
	for _, err := range []error{err, r.await(t.Context())} {
		if c := health.Of(err); c.Code != codeRuntimeDown || c.Severity != health.SeverityWaiting {
			t.Errorf("with no runtime, got %#v", c)
		}
	}

	serveOtherRuntime(t, socket)
	_, err = r.listImages(t.Context())
	if c := health.Of(err); c.Code != "" || c.Severity != health.SeverityError {
		t.Errorf("with a runtime that answers, got %#v", c)
	}
}

func TestAnotherRuntimeIsAwaitedAndItsImagesDemanded(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	r := runtimeAt(socket)
	expect := func(err error, state relation.State, end string) {
		t.Helper()
		if phase.StateOf(err) != state || err != nil && !strings.HasSuffix(err.Error(), end) {
			t.Errorf("got %v, want %s with %q", err, state, end)
		}
	}
	expect(r.await(t.Context()), relation.Waiting, "no socket "+socket+"; start the runtime that cri-socket names, with CRI turned on")

	serveOtherRuntime(t, socket)
	expect(r.await(t.Context()), relation.Active, "")

	archives := []archive{{"/a.tar", spec.Image{Names: []string{"has-a"}}}, {"/b.tar", spec.Image{Names: []string{"has-b", "b"}}}, {"/c.tar", spec.Image{Names: []string{"c"}}}}
	expect(r.importImages(t.Context(), &phase.Pass{}, &recheck{}, archives, nil), relation.Blocked, "podman load -i FILE): /b.tar /c.tar")
	expect(r.importImages(t.Context(), &phase.Pass{}, &recheck{}, archives[:1], nil), relation.Active, "")
}

func TestOnlyKubeProxysChainsGo(t *testing.T) {
	const saved = `*filter
:INPUT ACCEPT [0:0]
:KUBE-FIREWALL - [0:0]
-A INPUT -j KUBE-FIREWALL
COMMIT
*nat
:OUTPUT ACCEPT [0:0]
:KUBE-ROUTER-X - [0:0]
:KUBE-SERVICES - [0:0]
:KUBE-SVC-AB2 - [0:0]
-A OUTPUT -m comment --comment "service portals" -j KUBE-SERVICES
-A OUTPUT -j KUBE-ROUTER-X
-A KUBE-SERVICES -d 10.0.0.1/32 -j KUBE-SVC-AB2
COMMIT
`
	const want = `*nat
:KUBE-SERVICES - [0:0]
:KUBE-SVC-AB2 - [0:0]
-D OUTPUT -m comment --comment "service portals" -j KUBE-SERVICES
-X KUBE-SERVICES
-X KUBE-SVC-AB2
COMMIT
`
	if got := withoutProxyChains(saved); got != want {
		t.Errorf("got\n%s", got)
	}
}
