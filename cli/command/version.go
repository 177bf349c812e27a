package command

import (
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"coven/cli/artifacts"
	"coven/shared/payload/build"
	"coven/shared/version"
)

type buildReport struct {
	Version string `json:"version"`
	Commit  string `json:"commit"`
	Go      string `json:"go"`
	Arch    string `json:"arch"`
	// Kubernetes has the default first.
	Kubernetes []string `json:"kubernetes"`
	// Only a release has these.
	Payload     string `json:"payload,omitempty"`
	PayloadFile string `json:"payload-file,omitempty"`
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Tell which build of Coven this is",
		Long:    "Tell which build of Coven this is, and which versions of Kubernetes it pins, the\ndefault first. A release also names its payload.",
		Example: "  coven version --format json",
		Args:    needs(0, 0),
	}
	format := addFormat(cmd, formatTabular)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		pinned, err := build.Pinned()
		if err != nil {
			return err
		}
		r := buildReport{Version: version.Version, Commit: version.Commit, Go: runtime.Version(), Arch: runtime.GOARCH, Kubernetes: pinned}
		rows := [][]string{{"Version", r.Version}, {"Commit", r.Commit}, {"Go", r.Go}, {"Architecture", r.Arch}, {"Kubernetes", strings.Join(pinned, ", ")}}
		if version.IsRelease() {
			r.Payload, r.PayloadFile = version.Payload, artifacts.ReleaseFile()
			rows = append(rows, []string{"Payload", r.Payload}, []string{"Payload's file", r.PayloadFile})
		}
		return writeTable(cmd.OutOrStdout(), format, r, rows)
	}
	return cmd
}
