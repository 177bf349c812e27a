package command

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/monitoring"
	"coven/shared/pki"
)

func monitoringCommand(env *environment) *cobra.Command {
	cmd := group("monitoring", "Set up Prometheus and Grafana for the cluster",
		monitoringConfigCommand(env),
		printCommand("rules", "Print the alert rules for Prometheus", "coven-rules.yml", func() ([]byte, error) { return monitoring.Rules(), nil }),
		printCommand("dashboard", "Print the dashboard for Grafana", "coven-dashboard.json", monitoring.Dashboard),
	)
	cmd.Example = "  coven monitoring config ./monitoring\n  coven monitoring rules"
	return cmd
}

// printCommand prints a file that is built into coven.
func printCommand(name, short, file string, content func() ([]byte, error)) *cobra.Command {
	return &cobra.Command{
		Use: name, Short: short, Example: "  coven monitoring " + name + " > " + file, Args: needs(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			data, err := content()
			if err == nil {
				_, err = cmd.OutOrStdout().Write(data)
			}
			return err
		},
	}
}

func monitoringConfigCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "config FOLDER",
		Short: "Write Prometheus's configuration, with a certificate that reads only metrics",
		Long: `Write to a folder a configuration for Prometheus that follows the cluster's units, a
certificate that reads only metrics, the alert rules and the dashboard. The
certificate is good for up to a year, and while its reader is listed in the
masters' option ` + catalog.OptMetricsReaders + `.`,
		Example: "  coven config master metrics-readers=prometheus\n  coven monitoring config ./monitoring",
		Args:    needs(1, 1),
	}
	name := cmd.Flags().String("reader", "", "the `NAME` to certify, if "+catalog.OptMetricsReaders+" lists several")
	overwrite := cmd.Flags().Bool("overwrite", false, "replace the files of an earlier run")
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, args []string) error {
		reader, err := monitoring.ChooseReader(o.View.Ledger, *name)
		if err != nil {
			return err
		}
		credential, err := m.Client.Signer(o.View).Certify(cmd.Context(), api.CertificateRequest{Purpose: api.MetricsReader, Reader: reader})
		if err != nil {
			return fmt.Errorf("cannot get a certificate for %s: %w", reader, err)
		}
		cert, err := pki.Parse(credential.Certificate)
		if err != nil {
			return err
		}
		files, err := monitoring.Files(args[0], o.View.Ledger, credential)
		if err == nil {
			err = writeFolder(args[0], files, *overwrite)
		}
		if err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s, with a certificate for %s that expires on %s.\n",
				monitoring.ConfigPath(args[0], o.View.Model), reader, cert.NotAfter.Format(time.DateOnly))
		}
		return err
	})
	return cmd
}

// writeFolder writes all the files, or none if one would replace other content without permission.
func writeFolder(dir string, files []host.File, overwrite bool) error {
	files = slices.DeleteFunc(files, host.File.Matches)
	if i := slices.IndexFunc(files, func(f host.File) bool { return host.Exists(f.Path) }); i >= 0 && !overwrite {
		return fmt.Errorf("%s exists; name another folder, or pass --overwrite", files[i].Path)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return fmt.Errorf("cannot make the folder: %w", err)
	}
	for _, f := range files {
		if err := f.Write(); err != nil {
			return err
		}
	}
	return nil
}
