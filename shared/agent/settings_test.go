package agent

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/spf13/pflag"
)

// settingsFrom takes a file's text, and variables and flags separated by spaces.
func settingsFrom(t *testing.T, file, env, flags string) (Settings, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "agent.yaml")
	if file != "" {
		if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	given := allFlags()
	given.VisitAll(func(f *pflag.Flag) { t.Setenv("COVEN_"+strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_")), "") })
	for pair := range strings.FieldsSeq(env) {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	if err := given.Parse(strings.Fields(flags)); err != nil {
		t.Fatal(err)
	}
	return parseSettings(path, given)
}

func TestSettings(t *testing.T) {
	const file = "{interval: 1s, log-level: warn, skip-phases: [a, b], ignore-preflight-errors: 'c,d'}"
	ab, cd := []string{"a", "b"}, []string{"c", "d"}
	for name, c := range map[string]struct {
		file, env, flags string
		want             Settings
	}{
		"file":                   {file, "", "", Settings{Interval: time.Second, LogLevel: slog.LevelWarn, SkipPhases: ab, IgnorePreflight: cd}},
		"environment over file":  {file, "COVEN_LOG_LEVEL=debug COVEN_SKIP_PHASES=c,d", "", Settings{Interval: time.Second, LogLevel: slog.LevelDebug, SkipPhases: cd, IgnorePreflight: cd}},
		"flags over environment": {"", "COVEN_INTERVAL=2s COVEN_SKIP_PHASES=c", "--interval=3s --skip-phases=a,b", Settings{Interval: 3 * time.Second, SkipPhases: ab}},
	} {
		got, err := settingsFrom(t, c.file, c.env, c.flags)
		if diff := cmp.Diff(c.want, got, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Errorf("%s: %v; -want +got:\n%s", name, err, diff)
		}
	}
	if got, err := settingsFrom(t, "", "", ""); err != nil || got.LogLevel != slog.LevelInfo || len(got.SkipPhases) > 0 {
		t.Errorf("the defaults are %+v, %v", got, err)
	}
}

func TestBadSettings(t *testing.T) {
	for _, c := range []struct{ file, env, flags, want string }{
		{file: "intervall: 1s", want: `agent.yaml: there is no setting "intervall"; did you mean "interval"?`},
		{file: "interval: [", want: "cannot read"},
		{file: "interval: 5", want: `interval "5" is not valid`},
		{env: "COVEN_INTERVAL=soon", want: `interval "soon" is not valid`},
		{flags: "--interval=2h", want: "from 100ms to 1h"},
		{flags: "--log-level=loud", want: `log-level "loud" is not valid`},
	} {
		if _, err := settingsFrom(t, c.file, c.env, c.flags); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
