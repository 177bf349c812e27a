package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/spf13/viper"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/suggest"
)

// The settings' names, as flags and as keys of the file.
const (
	flagInterval   = "interval"
	flagLogLevel   = "log-level"
	flagSkipPhases = "skip-phases"
	// FlagIgnorePreflight is for the Flags of the preflight phase.
	FlagIgnorePreflight = "ignore-preflight-errors"
)

// Settings tune one agent. What the cluster looks like is not among them: that
// comes from the spec alone.
type Settings struct {
	Interval        time.Duration
	LogLevel        slog.Level
	SkipPhases      []string
	IgnorePreflight []string
}

// allFlags declares every setting, with its default.
func allFlags() *pflag.FlagSet {
	f := pflag.NewFlagSet("settings", pflag.ContinueOnError)
	f.Duration(flagInterval, 4*time.Second, "time between passes when nothing wakes the agent")
	f.String(flagLogLevel, "info", "debug, info, warn or error")
	f.StringSlice(flagSkipPhases, nil, "phases to leave out")
	f.StringSlice(FlagIgnorePreflight, nil, "preflight checks whose failure is only a warning")
	return f
}

func addFlags(cmd *cobra.Command, names ...string) {
	all := allFlags()
	for _, name := range names {
		if cmd.Flags().Lookup(name) == nil {
			cmd.Flags().AddFlag(all.Lookup(name))
		}
	}
}

func settingsPath(role catalog.Role) string {
	return filepath.Join(host.ConfigDir, role.Agent()+".yaml")
}

func settingsHelp(role catalog.Role) string {
	return "A setting comes from its flag, or else from the environment (--log-level is\nCOVEN_LOG_LEVEL), or else from " + settingsPath(role) + "."
}

func parseSettings(path string, given *pflag.FlagSet) (Settings, error) {
	v := viper.New()
	v.SetConfigFile(path)
	if err := v.ReadInConfig(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Settings{}, fmt.Errorf("cannot read %s: %w", path, err)
	}
	inFile := v.AllKeys()
	v.SetEnvPrefix("COVEN")
	v.SetEnvKeyReplacer(strings.NewReplacer("-", "_"))
	v.AutomaticEnv()
	var names []string
	var errs []error
	allFlags().VisitAll(func(f *pflag.Flag) {
		names = append(names, f.Name)
		if own := given.Lookup(f.Name); own != nil {
			f = own
		}
		errs = append(errs, v.BindPFlag(f.Name, f))
	})
	for _, key := range inFile {
		if !slices.Contains(names, key) {
			errs = append(errs, fmt.Errorf("%s: there is no setting %q; %s", path, key, suggest.Hint(key, names)))
		}
	}
	// A list in the environment or the file may be written as on the command line.
	list := func(name string) []string {
		return strings.FieldsFunc(strings.Join(v.GetStringSlice(name), ","), func(r rune) bool { return r == ',' })
	}
	s := Settings{Interval: v.GetDuration(flagInterval), SkipPhases: list(flagSkipPhases), IgnorePreflight: list(FlagIgnorePreflight)}
	if s.Interval < 100*time.Millisecond || s.Interval > time.Hour {
		errs = append(errs, fmt.Errorf("%s %q is not valid; give a duration from 100ms to 1h", flagInterval, v.GetString(flagInterval)))
	}
	if s.LogLevel.UnmarshalText([]byte(v.GetString(flagLogLevel))) != nil {
		errs = append(errs, fmt.Errorf("%s %q is not valid; use debug, info, warn or error", flagLogLevel, v.GetString(flagLogLevel)))
	}
	return s, errors.Join(errs...)
}
