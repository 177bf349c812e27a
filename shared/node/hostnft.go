package node

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/host/linker"
)

// An nft older than 1.1.2 crashes on any named set that a newer one made, in any
// table. A machine must therefore have one nft only, so kube-proxy runs the
// machine's: its pod mounts a copy that has its own loader and libraries.
const (
	nftCommandName = "nft"
	nftLibraries   = host.NftDir + "/lib"
	nftProgram     = nftLibraries + "/nft"
	nftLoader      = nftLibraries + "/loader"
	nftRecheck     = 10 * time.Minute
)

// copyNft is the phase that keeps that copy, and renews it when nft is upgraded.
func copyNft(role catalog.Role) phase.Phase {
	var copied recheck
	return phase.Phase{Name: "nft", Summary: "Copy the machine's nft for kube-proxy", NonBlocking: true, Quiet: true, Run: func(_ context.Context, p *phase.Pass) error {
		program, err := exec.LookPath("nft")
		if err != nil {
			return fmt.Errorf("%w; install the nftables package", err)
		}
		info, err := os.Stat(program)
		if err != nil {
			return err
		}
		return copied.every(nftRecheck, fmt.Sprint(info.Size(), info.ModTime(), host.Exists(nftProgram)), func() error {
			files, err := nftFiles(program, role)
			if err != nil {
				return fmt.Errorf("cannot copy %s for kube-proxy: %w; set option %s to %s", program, err, catalog.OptProxyNft, catalog.PayloadNft)
			}
			return p.Write(files...)
		})
	}}
}

func nftFiles(program string, role catalog.Role) ([]host.File, error) {
	libraries, err := linker.Libraries("/", program)
	if err != nil {
		return nil, err
	}
	var files []host.File
	add := func(from, to string) {
		if err == nil {
			var data []byte
			data, err = os.ReadFile(from)
			files = append(files, host.File{Path: to, Data: data, Mode: 0o755})
		}
	}
	// This is what kube-proxy finds as nft, so it is written last.
	entry := host.File{Path: filepath.Join(host.NftDir, "nft"), Mode: 0o755}
	if libraries == nil {
		add(program, entry.Path)
		return files, err
	}
	add(libraries[0], nftLoader)
	for _, library := range libraries {
		add(library, filepath.Join(nftLibraries, filepath.Base(library)))
	}
	add(program, nftProgram)
	// kube-proxy's image has no shell, so the agent's program stands in for one.
	entry.Data = fmt.Appendf(nil, "#!%s %s\n", host.Bin(role.Agent()), nftCommandName)
	return append(files, entry), err
}

func nftCommand() *cobra.Command {
	return &cobra.Command{
		Use: nftCommandName + " SCRIPT [ARGUMENT...]", Short: "Run the copy of the machine's nft, in kube-proxy's pod",
		Hidden: true, DisableFlagParsing: true, Args: cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			return syscall.Exec(nftLoader, slices.Concat([]string{nftLoader, "--library-path", nftLibraries, nftProgram}, args[1:]), os.Environ())
		},
	}
}
