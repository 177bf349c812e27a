package standin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	"k8s.io/client-go/kubernetes"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/payload"
	"coven/shared/version"
)

// Serve serves a payload's stand-ins from an address until stop. It returns the
// prefix under which the cluster's nodes can pull them.
func Serve(ctx context.Context, client kubernetes.Interface, p *payload.Payload, address netip.Addr) (prefix string, stop func() error, err error) {
	target := netip.AddrPortFrom(address, catalog.StandInPort)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", target.String())
	if err != nil {
		return "", nil, fmt.Errorf("cannot serve the stand-in images: %w", err)
	}
	server := &http.Server{Handler: newRegistry(p), ReadHeaderTimeout: 10 * time.Second}
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	stop = func() error {
		err := server.Close()
		if cause := <-served; !errors.Is(cause, http.ErrServerClosed) {
			err = errors.Join(err, cause)
		}
		return errors.Join(err, Clear(context.WithoutCancel(ctx), client, address))
	}
	if err := startRelays(ctx, client, target); err != nil {
		return "", nil, errors.Join(err, stop())
	}
	// Nodes cache what they have pulled, so the prefix changes with the content.
	content := host.Digest(fmt.Append(nil, p.Select(payload.UseE2E), version.Version))
	return fmt.Sprintf("localhost:%d/stand-in-%.12s", relayPort(address), content), stop, nil
}
