//go:build ceph

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"time"

	"github.com/spf13/cobra"

	"coven/shared/host"
	"coven/shared/storage"
	"coven/shared/storage/coven-ceph/internal/attach"
	"coven/shared/storage/coven-ceph/internal/ceph"
	"coven/shared/storage/coven-ceph/internal/volume"
)

const (
	prepareTimeout = 19 * time.Second
	probeTimeout   = 14 * time.Second
	fenceTimeout   = 55 * time.Second
)

// configured adds the flag --config to cmd, and passes the cluster that it names to run.
func configured(cmd *cobra.Command, run func(ceph.Cluster) error) *cobra.Command {
	path := cmd.Flags().String("config", "", "the stored configuration")
	cmd.RunE = func(*cobra.Command, []string) error {
		config, err := host.Load[storage.Config](*path)
		if err == nil {
			err = ceph.CheckConfig(config)
		}
		if err != nil {
			return fmt.Errorf("cannot use --config %q: %w", *path, err)
		}
		return run(ceph.Cluster{Config: config})
	}
	return cmd
}

// bounded gives up on work after limit, whatever Ceph's libraries are waiting for.
func bounded(cmd *cobra.Command, what string, limit time.Duration, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(cmd.Context(), limit, fmt.Errorf(`no answer within %s; see "ceph status"`, limit))
	defer cancel()
	if err := volume.Within(ctx, func() error { return work(ctx) }); err != nil {
		return fmt.Errorf("cannot %s: %w", what, err)
	}
	return nil
}

func printJSON(v any) error { return json.NewEncoder(os.Stdout).Encode(v) }

func prepareCommand() *cobra.Command {
	return &cobra.Command{
		Use: "prepare", Short: "Set up the pool and the users, from a configuration on standard input", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return bounded(cmd, "prepare Ceph", prepareTimeout, func(ctx context.Context) error {
				var want storage.Preparation
				if err := json.NewDecoder(os.Stdin).Decode(&want); err != nil {
					return fmt.Errorf("standard input is not a configuration: %w", err)
				}
				if err := ceph.CheckConfig(want.Config); err != nil {
					return err
				}
				prepared, err := ceph.Prepare(ctx, want)
				if err != nil {
					return err
				}
				return printJSON(prepared)
			})
		},
	}
}

func printWithClients(ctx context.Context, p storage.Probe) error {
	p.RBD, p.CephFS = attach.ClientFor(ctx, storage.RBD, 2*time.Second), attach.ClientFor(ctx, storage.CephFS, 2*time.Second)
	return printJSON(p)
}

func probeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "probe", Short: "Print Ceph's health, and how this machine reaches it", Args: cobra.NoArgs}
	return configured(cmd, func(c ceph.Cluster) error {
		return bounded(cmd, "probe Ceph", probeTimeout, func(ctx context.Context) error {
			p, err := c.Probe(ctx)
			if err != nil {
				return err
			}
			return printWithClients(ctx, p)
		})
	})
}

func clientsCommand() *cobra.Command {
	return &cobra.Command{
		Use: "clients", Short: "Print how this machine attaches volumes", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return printWithClients(cmd.Context(), storage.Probe{}) },
	}
}

// withAddresses gives cmd the flags --config and --address.
func withAddresses(cmd *cobra.Command, work func(ceph.Cluster, context.Context, []netip.Addr) error) *cobra.Command {
	texts := cmd.Flags().StringArray("address", nil, "a node's IP address; may be repeated")
	return configured(cmd, func(c ceph.Cluster) error {
		return bounded(cmd, cmd.Name(), fenceTimeout, func(ctx context.Context) error {
			var addresses []netip.Addr
			for _, text := range *texts {
				address, err := netip.ParseAddr(text)
				if err != nil || address.IsUnspecified() {
					return fmt.Errorf("%q is not a machine's IP address", text)
				}
				addresses = append(addresses, address.Unmap().WithZone(""))
			}
			if len(addresses) == 0 {
				return fmt.Errorf("no address is given; pass --address")
			}
			return work(c, ctx, addresses)
		})
	})
}

func fenceCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "fence", Short: "Shut a node out of Ceph, and free its volumes", Args: cobra.NoArgs}
	texts := cmd.Flags().StringArray("volume", nil, "the handle of a volume that the node may hold; may be repeated")
	return withAddresses(cmd, func(c ceph.Cluster, ctx context.Context, addresses []netip.Addr) error {
		var volumes []volume.Handle
		for _, text := range *texts {
			// A malformed handle was never staged, and must not hold up the fence.
			if h, err := volume.Parse(text); err == nil {
				volumes = append(volumes, h)
			}
		}
		return c.Fence(ctx, addresses, volumes)
	})
}

func evictCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "evict", Short: "Blocklist the stale owner of an image's lock and break the lock, for a node", Args: cobra.NoArgs}
	handle := cmd.Flags().String("volume", "", "the image's handle")
	client := cmd.Flags().String("client", "", "the lock's owner, such as client.4151")
	node := cmd.Flags().String("node", "", "the node that the volume is attached to")
	return withAddresses(cmd, func(c ceph.Cluster, ctx context.Context, addresses []netip.Addr) error {
		h, err := volume.Parse(*handle)
		if err != nil {
			return err
		}
		return c.Evict(ctx, h, *client, *node, addresses)
	})
}

func mayBlocklistCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "may-blocklist", Short: "Print whether the user may blocklist clients", Args: cobra.NoArgs}
	return configured(cmd, func(c ceph.Cluster) error {
		return bounded(cmd, "check the user's rights", probeTimeout, func(ctx context.Context) error {
			may, err := c.MayBlocklist(ctx)
			if err != nil {
				return err
			}
			return printJSON(may)
		})
	})
}

func unfenceCommand() *cobra.Command {
	return withAddresses(&cobra.Command{Use: "unfence", Short: "Let a node into Ceph again", Args: cobra.NoArgs}, ceph.Cluster.Unfence)
}

func dropCommand() *cobra.Command {
	return &cobra.Command{
		Use: "drop", Short: "Take every volume off this machine, with what it has not written", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := attach.Drop(cmd.Context()); err != nil {
				return fmt.Errorf("cannot drop the volumes: %w", err)
			}
			return nil
		},
	}
}

func releaseCommand() *cobra.Command {
	return &cobra.Command{
		Use: attach.ReleaseCommand, Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return attach.Release(cmd.Context()) },
	}
}
