package command

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"coven/cli/provider/local"
	"coven/cli/status"
	"coven/shared/payload"
	"coven/shared/payload/build"
)

func payloadCommand(env *environment) *cobra.Command {
	cmd := group("payload", "Build, unpack or show the programs and images that nodes run", payloadBuildCommand(env), payloadUnpackCommand(env), payloadShowCommand(env))
	cmd.Example = "  coven payload build\n  coven payload show"
	return cmd
}

// unpackPayloadFlag turns a file given with --payload into its folder, for every
// command. A dry run reads only the manifest, which the file itself gives.
func (env *environment) unpackPayloadFlag(cmd *cobra.Command) error {
	flag := cmd.Flags().Lookup("payload")
	if dryRun, _ := cmd.Flags().GetBool("dry-run"); dryRun || flag == nil || flag.Value.String() == "" {
		return nil
	}
	p, err := env.home.Artifacts.OpenPayload(flag.Value.String(), env.board)
	if err != nil {
		return err
	}
	return flag.Value.Set(p.Dir)
}

// addVariant adds the flags that pick one of the pinned payloads.
func addVariant(cmd *cobra.Command) *build.Variant {
	var v build.Variant
	versions := build.Versions()
	cmd.Flags().StringVar(&v.Kubernetes, "kubernetes", "", fmt.Sprintf("the `VERSION` of Kubernetes: %s (default %s)", strings.Join(versions, " or "), versions[0]))
	cmd.Flags().StringSliceVar(&v.With, "with", nil, "an optional `PART`: "+strings.Join(build.OptionalParts(), ", "))
	cmd.Flags().StringVar(&v.Arch, "arch", "", "the `ARCH` of the nodes: "+strings.Join(build.Arches(), " or ")+" (default this host's)")
	return &v
}

// addOrigin adds the flags that name another build of Kubernetes.
func addOrigin(cmd *cobra.Command) *build.Origin {
	var o build.Origin
	cmd.Flags().StringVar(&o.Source, "source", "", "compile the Kubernetes tree in `FOLDER`, with its uncommitted changes")
	cmd.Flags().StringVar(&o.Version, "source-version", "", "the tree's `VERSION`, in place of what its git tags say")
	cmd.Flags().StringVar(&o.Binaries, "binaries", "", "take Kubernetes' built programs from `FOLDER`")
	cmd.Flags().StringVar(&o.Release, "release", "", "download the official `VERSION`, such as v1.37.0 or stable-1.37")
	cmd.Flags().StringVar(&o.Mirror, "mirror", "", "the `URL` to download the release from, in place of Kubernetes' own")
	return &o
}

func checkOrigin(cmd *cobra.Command) error {
	for _, pair := range [][2]string{{"source", "source-version"}, {"release", "mirror"}, {"binaries", "binaries"}} {
		flag := cmd.Flags().Lookup(pair[0])
		switch {
		case flag.Changed && flag.Value.String() == "":
			return usagef("--%s is empty; give it a value, or leave it out", pair[0])
		case !flag.Changed && cmd.Flags().Changed(pair[1]):
			return usagef("--%s goes with --%s", pair[1], pair[0])
		}
	}
	return nil
}

func payloadBuildCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "build",
		Short:   "Compile Kubernetes and its companions from pinned Go modules",
		Long:    "Compile Kubernetes and its companions from pinned Go modules, and print the\npayload's folder. Only what is missing or damaged is built. With --source,\n--binaries or --release, Kubernetes comes from there instead. A release of Coven\nunpacks its own payload in place of compiling it.",
		Example: "  coven payload build\n  coven payload build --kubernetes 1.36 --with " + build.OptionalParts()[0] + "\n  coven payload build --source ~/kubernetes --with e2e\n  coven payload build --release v1.37.0\n  coven payload build --arch arm64 --output payload.tar.zst",
		Args:    needs(0, 0),
	}
	variant, origin := addVariant(cmd), addOrigin(cmd)
	image := cmd.Flags().Bool("machine-image", false, "meanwhile build the image of local machines, which takes root")
	ceph := cmd.Flags().Bool("ceph-packages", false, "also fetch Ceph's packages for local machines, which takes root")
	output := cmd.Flags().String("output", "", "also write the payload as one `FILE`, which --payload takes on any host")
	cmd.MarkFlagsMutuallyExclusive("arch", "machine-image")
	cmd.MarkFlagsMutuallyExclusive("arch", "ceph-packages")
	for _, pinned := range []string{"kubernetes", "arch", "machine-image", "ceph-packages"} {
		cmd.MarkFlagsMutuallyExclusive(pinned, "source", "binaries", "release")
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if err := variant.Check(); err != nil {
			return usageError{err}
		}
		if err := checkOrigin(cmd); err != nil {
			return err
		}
		store := env.home.Artifacts
		if *image || *ceph {
			err = asRoot(cmd.Context(), func() error {
				_, err := local.Open(local.Config{Cache: store.Cache}).Build(cmd.Context(), func(ctx context.Context) (*payload.Payload, error) {
					return store.PayloadFor(ctx, "", *variant, env.board)
				}, env.board)
				if err == nil && *ceph {
					_, err = local.CephPackages(cmd.Context(), store.Cache, env.board)
				}
				return err
			})
		}
		if err != nil {
			return err
		}
		p, err := store.BuildPayloadFrom(cmd.Context(), *origin, *variant, env.board)
		if err == nil && *output != "" {
			err = p.PackFile(*output)
		}
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), p.Dir)
		}
		return err
	}
	return cmd
}

func payloadUnpackCommand(env *environment) *cobra.Command {
	return &cobra.Command{
		Use:     "unpack FILE",
		Short:   "Verify and unpack a payload's file, and print its folder",
		Long:    "Verify and unpack a payload's file into the cache, and print its folder. Every\ncommand does this for a file that is given with --payload.",
		Example: "  coven payload unpack payload.tar.zst",
		Args:    needs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := build.Unpack(env.home.Artifacts.Cache, args[0])
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), p.Dir)
			}
			return err
		},
	}
}

func payloadShowCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{Use: "show [FOLDER|FILE]", Short: "List a payload's versions and files", Example: "  coven payload show --format json", Args: needs(0, 1)}
	format := addFormat(cmd, formatTabular)
	variant := addVariant(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := variant.Check(); err != nil {
			return usageError{err}
		}
		if len(args) > 0 && len(variant.Flags()) > 0 {
			return usagef("a folder holds one payload; give the folder, or --kubernetes, --with and --arch")
		}
		var p *payload.Payload
		if len(args) > 0 {
			p, err = payload.Open(args[0])
		} else {
			p, err = env.home.Artifacts.PeekPayload(*variant)
		}
		if err != nil {
			return err
		}
		if format.structured() {
			return write(cmd.OutOrStdout(), format, struct {
				ID     string `json:"id"`
				Folder string `json:"folder"`
				payload.Manifest
			}{p.ID, p.Dir, p.Manifest})
		}
		if err := status.Table(cmd.OutOrStdout(), [][]string{
			{"ID", p.ID}, {"Folder", p.Dir}, {"Architecture", p.Arch}, {"Kubernetes", p.Kubernetes}, {"etcd", p.Etcd},
			{"CoreDNS", p.CoreDNS}, {"containerd", p.Containerd}, {"runc", p.Runc}, {"CNI plugins", p.CNI},
		}); err != nil {
			return err
		}
		rows := [][]string{nil, {"File", "Use", "MiB", "SHA-256", "Image"}}
		for _, f := range p.Files {
			rows = append(rows, []string{f.Path, string(f.Use), fmt.Sprintf("%.1f", float64(f.Size)/(1<<20)), f.SHA256[:12], f.Image})
		}
		return status.Table(cmd.OutOrStdout(), rows)
	}
	return cmd
}

// asRoot runs f with sudo at hand, for work inside local machines.
func asRoot(ctx context.Context, f func() error) error {
	release, err := local.Elevate(ctx)
	if err != nil {
		return err
	}
	defer release()
	return f()
}
