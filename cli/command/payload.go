package command

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"coven/cli/status"
	"coven/shared/payload"
	"coven/shared/payload/build"
)

func (c *cli) payload() *cobra.Command {
	cmd := group("payload", "Build or show the programs and images that nodes run", c.payloadBuild(), c.payloadShow())
	cmd.Example = "  coven payload build\n  coven payload show"
	return cmd
}

// addVariant adds the flags that pick one of the pinned payloads.
func addVariant(cmd *cobra.Command) *build.Variant {
	var v build.Variant
	versions := build.Versions()
	cmd.Flags().StringVar(&v.Kubernetes, "kubernetes", "", fmt.Sprintf("the `VERSION` of Kubernetes: %s (default %s)", strings.Join(versions, " or "), versions[0]))
	cmd.Flags().StringSliceVar(&v.With, "with", nil, "an optional `PART`: "+strings.Join(build.OptionalParts(), ", "))
	return &v
}

func (c *cli) payloadBuild() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "build",
		Short:   "Compile Kubernetes and its companions from pinned Go modules",
		Long:    "Compile Kubernetes and its companions from pinned Go modules, and print the\npayload's folder. Only what is missing or damaged is built.",
		Example: "  coven payload build\n  coven payload build --kubernetes 1.36 --with metrics-server",
		Args:    needs(0, 0),
	}
	variant := addVariant(cmd)
	image := cmd.Flags().Bool("machine-image", false, "meanwhile build the image of local machines, which takes root")
	ceph := cmd.Flags().Bool("ceph-packages", false, "also fetch Ceph's packages for local machines, which takes root")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if err := variant.Check(); err != nil {
			return usageError{err}
		}
		if *image || *ceph {
			err = asRoot(cmd.Context(), func() error {
				_, _, err := c.home.Parts(cmd.Context(), "", *variant, c.board)
				if err == nil && *ceph {
					_, err = c.home.CephPackages(cmd.Context(), c.board)
				}
				return err
			})
		}
		if err != nil {
			return err
		}
		p, err := c.home.BuildPayload(cmd.Context(), *variant, c.board)
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), p.Dir)
		}
		return err
	}
	return cmd
}

func (c *cli) payloadShow() *cobra.Command {
	cmd := &cobra.Command{Use: "show [FOLDER]", Short: "List a payload's versions and files", Example: "  coven payload show --format json", Args: needs(0, 1)}
	format := addFormat(cmd, formatTabular)
	variant := addVariant(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := variant.Check(); err != nil {
			return usageError{err}
		}
		if len(args) > 0 && (variant.Kubernetes != "" || len(variant.With) > 0) {
			return usagef("a folder holds one payload; give the folder, or --kubernetes and --with")
		}
		var p *payload.Payload
		var built bool
		if len(args) > 0 {
			p, err = payload.Open(args[0])
		} else if p, built = variant.Cached(c.home.Cache); !built {
			err = fmt.Errorf("%s holds no such payload of this Coven's; run %q", c.home.Cache, variant.Command())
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
