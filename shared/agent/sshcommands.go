package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"coven/shared/agent/api"
	"coven/shared/dump"
	"coven/shared/host/preflight"
	"coven/shared/host/reach"
)

func (p *program) checks(c api.PreflightRequest) []preflight.Check {
	if p.role.Checks == nil {
		return nil
	}
	return p.role.Checks(c)
}

func (p *program) checkCommand() *cobra.Command {
	return &cobra.Command{
		Use: api.CheckCommand, Short: "Read a spec from standard input, and print what keeps this machine from serving it", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var c api.PreflightRequest
			if err := json.NewDecoder(cmd.InOrStdin()).Decode(&c); err != nil {
				return fmt.Errorf("cannot read the spec from standard input: %w", err)
			}
			var v api.PreflightResult
			checks := slices.DeleteFunc(p.checks(c), func(check preflight.Check) bool {
				if check.Package != "" && check.Run(cmd.Context()) != nil {
					v.Packages = append(v.Packages, check.Package)
				}
				return check.Package != ""
			})
			if _, err := preflight.Run(cmd.Context(), checks, p.unit.Settings.IgnorePreflight); err != nil {
				v.Faults = strings.Split(err.Error()+" in "+settingsPath(p.unit.Role), "\n")
			}
			return json.NewEncoder(cmd.OutOrStdout()).Encode(v)
		},
	}
}

func probeCommand() *cobra.Command {
	return &cobra.Command{
		Use: api.ProbeCommand, Short: "Open and call the ports that standard input names", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			for in := json.NewDecoder(cmd.InOrStdin()); ; {
				var probe api.Probe
				if err := in.Decode(&probe); errors.Is(err, io.EOF) {
					return nil
				} else if err != nil {
					return err
				}
				stop, failures := reach.Listen(cmd.Context(), probe.Listen)
				defer stop()
				failures = append(failures, reach.Try(cmd.Context(), probe.From, probe.Try)...)
				if err := json.NewEncoder(cmd.OutOrStdout()).Encode(failures); err != nil {
					return err
				}
			}
		},
	}
}

func relayCommand() *cobra.Command {
	return &cobra.Command{
		Use: api.RelayCommand + " ADDRESS:PORT", Short: "Join standard input and output to a port", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			to, err := netip.ParseAddrPort(args[0])
			if err != nil {
				return err
			}
			conn, err := (&net.Dialer{Timeout: 2 * time.Second}).DialContext(cmd.Context(), "tcp", to.String())
			if err != nil {
				return api.Cause(err)
			}
			defer conn.Close()
			if _, err := io.WriteString(cmd.OutOrStdout(), api.RelayGreeting); err != nil {
				return err
			}
			// TLS has no use for a half-closed connection, so either end closes both.
			ended := make(chan struct{}, 2)
			pass := func(to io.Writer, from io.Reader) { _, _ = io.Copy(to, from); ended <- struct{}{} }
			go pass(conn, cmd.InOrStdin())
			go pass(cmd.OutOrStdout(), conn)
			select {
			case <-ended:
			case <-cmd.Context().Done():
			}
			return nil
		},
	}
}

// secretsReloadInterval is how often the machine's secrets are read again. A log that is
// being followed may quote a secret that was set after the command started.
const secretsReloadInterval = time.Second

func redactCommand() *cobra.Command {
	return &cobra.Command{
		Use: api.RedactCommand, Short: "Take this machine's secrets out of log entries", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			in, out := json.NewDecoder(cmd.InOrStdin()), json.NewEncoder(cmd.OutOrStdout())
			var secrets *dump.Redactor
			var learned time.Time
			for {
				var entry api.LogEntry
				if err := in.Decode(&entry); errors.Is(err, io.EOF) {
					return nil
				} else if err != nil {
					return err
				}
				if time.Since(learned) > secretsReloadInterval {
					secrets, learned = dump.Machine{Root: "/"}.Redactor(), time.Now()
				}
				entry.Text = secrets.Text(entry.Text)
				if err := out.Encode(entry); err != nil {
					return err
				}
			}
		},
	}
}
