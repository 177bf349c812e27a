package host

import (
	"context"
	"errors"
	"testing"
)

func TestCommandHasACleanEnvironment(t *testing.T) {
	t.Setenv("KUBECONFIG", "inherited")
	if got, err := Output(Command(t.Context(), "env")); err != nil || got != "PATH="+SearchPath+"\n" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestOutputReportsTheLastLinesOfAFailure(t *testing.T) {
	for script, want := range map[string]string{
		`echo out; printf 'a\nb\nc\nd\n' >&2; exit 3`: "sh: exit status 3: b; c; d",
		`echo out; exit 4`:                            "sh: exit status 4",
	} {
		if got, err := Output(Command(t.Context(), "sh", "-c", script)); got != "" || err == nil || err.Error() != want {
			t.Errorf("got %q, %q; want %q", got, err, want)
		}
	}
}

func TestCommandHeedsItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Output(Command(ctx, "env")); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
