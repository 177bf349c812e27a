//go:build ceph

// Command coven-ceph is Coven's CSI driver for Ceph. Build it with cgo and the
// tags ceph, pacific and ceph_preview.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"coven/shared/host"
	"coven/shared/storage"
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
		releaseCommand(), serveImageCommand(), holdLoopCommand(),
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
