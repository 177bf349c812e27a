//go:build ceph

// Command coven-ceph is Coven's CSI driver for Ceph. Build it with cgo and the
// tags ceph, pacific and ceph_preview.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"coven/shared/host"
	"coven/shared/storage"
	"coven/shared/storage/coven-ceph/internal/attach"
	"coven/shared/storage/coven-ceph/internal/ceph"
	"coven/shared/storage/coven-ceph/internal/driver"
	"coven/shared/storage/coven-ceph/internal/imagefile"
	"coven/shared/version"
)

func main() {
	root := &cobra.Command{
		Use: storage.Program, Short: "Coven's CSI driver for Ceph", Version: version.Version,
		SilenceErrors: true, SilenceUsage: true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.AddCommand(
		controllerCommand(), nodeCommand(),
		prepareCommand(), probeCommand(), clientsCommand(), fenceCommand(), unfenceCommand(), dropCommand(),
		evictCommand(), mayBlocklistCommand(), releaseCommand(), serveImageCommand(), holdLoopCommand(),
	)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	// A fixed PATH finds the system's tools whatever the caller's environment is.
	err := os.Setenv("PATH", host.SearchPath)
	if err == nil {
		err = root.ExecuteContext(ctx)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "ERROR", strings.ReplaceAll(err.Error(), "\n", "; "))
		os.Exit(1)
	}
}

func controllerCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "controller", Short: "Serve CSI's Controller", Args: cobra.NoArgs}
	socket := cmd.Flags().String("socket", storage.ControllerSocket, "where to listen")
	return configured(cmd, func(c ceph.Cluster) error {
		return (&driver.Controller{Config: c.Config, Volumes: c, Snapshots: c}).Serve(cmd.Context(), *socket)
	})
}

func nodeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "node", Short: "Serve CSI's Node, and register with the kubelet", Args: cobra.NoArgs}
	socket := cmd.Flags().String("socket", storage.NodeSocket, "where to listen")
	registration := cmd.Flags().String("registration", storage.RegistrationSocket, "where the kubelet looks for plugins")
	return configured(cmd, func(c ceph.Cluster) error {
		if c.Config.Node == "" {
			return errors.New("cannot serve a node: the configuration names none")
		}
		program, err := os.Executable()
		if err != nil {
			return err
		}
		node := &driver.Node{Machine: &attach.Machine{Config: c.Config, Ceph: c, Program: program}}
		if err := node.Machine.HandOver(cmd.Context()); err != nil {
			slog.Warn("not every image has taken up the new key yet", "cause", err)
		}
		return node.Serve(cmd.Context(), *socket, *registration)
	})
}

func serveImageCommand() *cobra.Command {
	cmd := &cobra.Command{Use: attach.ServeCommand + " EXPORT", Hidden: true, Args: cobra.ExactArgs(1)}
	isolated := cmd.Flags().Bool("isolated", false, "the process has its own mount namespace already")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !*isolated {
			return imagefile.Isolate(attach.ServeCommand, "--isolated", args[0])
		}
		export, err := host.Load[attach.Export](args[0])
		if err != nil {
			return err
		}
		disk, err := ceph.Cluster{Config: export.Config}.OpenDisk(cmd.Context(), export.Handle)
		if err != nil {
			return fmt.Errorf("cannot open the image: %w", err)
		}
		go attach.FollowExport(cmd.Context(), args[0], export.Config.Credential, func(next storage.Config) error {
			return disk.Reconnect(cmd.Context(), ceph.Cluster{Config: next})
		})
		holder := exec.Command("/proc/self/exe", holdLoop, export.File)
		err = imagefile.Serve(cmd.Context(), disk, export.File, holder, func() error {
			if err := os.WriteFile(export.ClientFile, []byte(disk.Client()), 0o600); err != nil {
				return err
			}
			_, err := daemon.SdNotify(true, daemon.SdNotifyReady)
			return err
		})
		if err != nil {
			// Requests may still be running, so the image is left open.
			return fmt.Errorf("cannot serve %s: %w", export.Handle, err)
		}
		return disk.Close()
	}
	return cmd
}

const holdLoop = "hold-loop"

func holdLoopCommand() *cobra.Command {
	return &cobra.Command{
		Use: holdLoop + " FILE", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return imagefile.Hold(args[0]) },
	}
}
