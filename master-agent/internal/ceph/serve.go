package ceph

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/volumes"
	"coven/shared/node"
	"coven/shared/relation"
	"coven/shared/storage"
	"coven/shared/waiting"
)

const (
	fenceTimeout = time.Minute
	// serveEvery is how often the leader looks whether the cluster has a Ceph, and serveRetry its pause after a failure.
	serveEvery, serveRetry = 200 * time.Millisecond, 5 * time.Second
)

// Driver is the Blocklist of the real Ceph, which it reaches by running the volume driver.
type Driver struct{}

// Block shuts the addresses out.
func (Driver) Block(ctx context.Context, addresses []netip.Addr, volumes []string) error {
	var flags []string
	for _, h := range volumes {
		flags = append(flags, "--volume="+h)
	}
	return runAt(ctx, "fence", addresses, flags...)
}

// Unblock lets the addresses in again.
func (Driver) Unblock(ctx context.Context, addresses []netip.Addr) error {
	return runAt(ctx, "unfence", addresses)
}

// runAt runs one of the driver's commands that take a node's addresses.
func runAt(ctx context.Context, verb string, addresses []netip.Addr, flags ...string) error {
	ctx, cancel := context.WithTimeout(ctx, fenceTimeout)
	defer cancel()
	args := []string{verb, "--config", storage.ControllerConfig}
	for _, a := range addresses {
		args = append(args, "--address="+a.String())
	}
	_, err := node.RunDriver[struct{}](ctx, nil, append(args, flags...)...)
	return err
}

// ServeVolumes provisions, attaches and resizes volumes, takes their snapshots, breaks stale locks and lifts fences,
// while the cluster has a Ceph. It runs until ctx ends.
func ServeVolumes(ctx context.Context, client *kube.Client, store *relation.Store, fences Fences, log *slog.Logger) {
	locks := staleLocks{evict: runEvict, attached: func(ctx context.Context, node string) ([]string, error) {
		ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
		defer cancel()
		return volumes.HandlesOn(ctx, client.Typed(), node)
	}}
	for waiting.Sleep(ctx, serveEvery) {
		if store.Ledger().Storage == nil {
			continue
		}
		connected, disconnect := context.WithCancel(ctx)
		ended := make(chan error, 1)
		go func() {
			defer disconnect()
			ended <- volumes.Run(connected, volumes.Config{
				Client: client.Typed(), Snapshots: client.Snapshots, Socket: storage.ControllerSocket, Log: log.With("phase", "volumes"), Fence: fences.Fence,
				Fenced:    func(node string) bool { return Fenced(store.View(), node) },
				Addresses: func(node string) []netip.Addr { return evictableAt(store.View(), node) },
			})
		}()
		// repeat logs an error once, however often it comes back.
		repeat := func(failure string, do func() error) {
			for said := ""; store.Ledger().Storage != nil && waiting.Sleep(connected, time.Second); {
				err := do()
				if err != nil && err.Error() != said && connected.Err() == nil {
					log.Warn(failure, "error", err)
				}
				said = fmt.Sprint(err)
			}
		}
		var breaking sync.WaitGroup
		breaking.Go(func() {
			repeat("cannot break a stale lock", func() error { return locks.breakAll(connected, store.View()) })
		})
		repeat("cannot lift a fence", func() error { return fences.Lift(connected) })
		disconnect()
		breaking.Wait()
		if err := <-ended; err != nil && !errors.Is(err, context.Canceled) {
			log.Warn("cannot serve volumes", "error", err)
			waiting.Sleep(ctx, serveRetry)
		}
	}
}
