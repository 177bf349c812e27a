package logs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sync/errgroup"

	"coven/cli/provider"
	"coven/shared/agent/api"
	"coven/shared/host"
	"coven/shared/ledger"
)

// redactedLog is the log of a program that is not Coven's, and so may print a secret
// option as it fails. Only the machine knows the secrets, so its agent's program takes them out.
type redactedLog struct {
	source   logSource
	machines provider.Executor
	unit     ledger.Grant
}

func (r redactedLog) past(ctx context.Context, lines int, take func(Line)) error {
	return r.filter(ctx, take, func(ctx context.Context, put func(Line)) error { return r.source.past(ctx, lines, put) })
}

func (r redactedLog) follow(ctx context.Context, take func(Line)) error {
	return r.filter(ctx, take, r.source.follow)
}

func (r redactedLog) filter(ctx context.Context, take func(Line), read func(context.Context, func(Line)) error) error {
	rawOut, rawIn := io.Pipe()
	cleanOut, cleanIn := io.Pipe()
	steps, ctx := errgroup.WithContext(ctx)
	var readErr error
	steps.Go(func() error {
		defer rawIn.Close()
		entries := json.NewEncoder(rawIn)
		// A write fails only once the agent's program has, which its own step reports.
		readErr = read(ctx, func(l Line) { _ = entries.Encode(api.LogEntry{Time: l.Time, Text: l.Message}) })
		return nil
	})
	steps.Go(func() error {
		defer cleanIn.Close()
		defer rawOut.Close()
		var stderr strings.Builder
		args := []string{host.Bin(r.unit.Role.Agent()), api.RedactCommand}
		if err := r.machines.Exec(ctx, r.unit.Machine, provider.Command{Args: args, Stdin: rawOut, Stdout: cleanIn, Stderr: &stderr}); err != nil {
			return fmt.Errorf("cannot take the secrets out of the log of %s: %w %s; if its agent is older than this command, refresh it", r.unit.Unit, err, host.LastLines(stderr.String(), 1))
		}
		return nil
	})
	var decodeErr error
	for entries := json.NewDecoder(cleanOut); decodeErr == nil; {
		var e api.LogEntry
		if decodeErr = entries.Decode(&e); decodeErr == nil {
			take(Line{r.unit.Unit, e.Time.Local(), e.Text})
		}
	}
	if errors.Is(decodeErr, io.EOF) {
		decodeErr = nil
	}
	_ = cleanOut.Close() // Closing a pipe cannot fail.
	if err := steps.Wait(); err != nil {
		return err
	}
	return errors.Join(readErr, decodeErr)
}
