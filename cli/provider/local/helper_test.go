package local

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"coven/cli/provider"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == HelperCommand {
		os.Exit(helperMain(standIn))
	}
	m.Run()
}

// standIn serves requests without privileges.
func standIn(ctx context.Context, req request, s streams) error {
	switch req.Op {
	case opExec:
		_, outErr := io.Copy(s.out, s.in)
		_, errErr := io.WriteString(s.err, strings.Join(req.Args, "|"))
		return errors.Join(outErr, errErr, &provider.ExitError{Code: 3})
	case opStop:
		_, err := io.WriteString(s.out, "waiting")
		<-ctx.Done()
		return errors.Join(err, os.WriteFile(req.Dir, nil, 0o600))
	}
	return errors.New("out of order")
}

func standInHelper(t *testing.T) []string {
	self, err := os.Executable()
	must(t, err)
	return []string{self, HelperCommand}
}

func TestHelperCarriesStreamsAndStatus(t *testing.T) {
	in := bytes.Repeat([]byte("\x00\x04binary\n"), 300_000)
	var stdout, stderr bytes.Buffer
	err := callHelper(t.Context(), standInHelper(t), request{Op: opExec, Args: []string{"a b", "c"}}, streams{bytes.NewReader(in), &stdout, &stderr})
	if exit, ok := errors.AsType[*provider.ExitError](err); !ok || exit.Code != 3 {
		t.Errorf("got %v, want exit status 3", err)
	}
	if !bytes.Equal(stdout.Bytes(), in) || stderr.String() != "a b|c" {
		t.Errorf("got %d bytes of %d, and %q", stdout.Len(), len(in), &stderr)
	}
}

func TestHelperFailures(t *testing.T) {
	broken := streams{in: iotest.ErrReader(errors.New("bad sector"))}
	wantError(t, callHelper(t.Context(), standInHelper(t), request{Op: opExec}, broken), "bad sector")
	wantError(t, callHelper(t.Context(), standInHelper(t), request{Op: opStart}, streams{}), "out of order")
	wantError(t, callHelper(t.Context(), []string{"echo", "a banner"}, request{}, streams{}), "unexpected bytes")

	h := newFakeHost(t)
	h.program("sudo", "echo a password is required >&2; exit 1")
	t.Setenv("PATH", h.path("bin"))
	wantError(t, callThroughSudo(t.Context(), nil, request{}, streams{}), "a password is required; local machines need root")
}

type cancelOnWrite context.CancelFunc

func (cancel cancelOnWrite) Write(p []byte) (int, error) {
	cancel()
	return len(p), nil
}

func TestCancelWaitsForTheHelperToCleanUp(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cleaned := filepath.Join(t.TempDir(), "cleaned")
	err := callHelper(ctx, standInHelper(t), request{Op: opStop, Dir: cleaned}, streams{out: cancelOnWrite(cancel)})
	if !errors.Is(err, context.Canceled) || !exists(cleaned) {
		t.Errorf("got %v, and cleaned up: %t", err, exists(cleaned))
	}
}

func TestElevateAsksOnce(t *testing.T) {
	h := newFakeHost(t)
	h.program("sudo", ticketSudo)
	t.Setenv("PATH", h.path("bin"))
	t.Setenv("HOME", h.root)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	for range 2 {
		release, err := elevate(ctx, time.Millisecond)
		must(t, err)
		must(t, poll(ctx, func() (bool, error) { return strings.Contains(h.log(), "renewed"), nil }))
		release()
	}
	if n := strings.Count(h.log(), "password"); n != 1 {
		t.Errorf("asked %d times", n)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

func wantText(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is not in:\n%s", part, got)
		}
	}
}
