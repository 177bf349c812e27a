package local

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"io"
	"os/exec"
	"strings"
	"time"
)

//go:embed check-host.sh
var checkScript string

// CheckHost checks that this host can run local machines. It writes every
// failure to out with its fix, and nothing when all is well.
func (p *Provider) CheckHost(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var report bytes.Buffer
	cmd := exec.CommandContext(ctx, "/bin/sh", "-s", "--", "--cache", p.cfg.Cache, "--home", p.cfg.Home)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(checkScript), &report, &report
	cmd.WaitDelay = time.Second
	err := cmd.Run()
	if _, err := report.WriteTo(out); err != nil {
		return wrap("report on the host", err)
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
		return errors.New("cannot run local machines on this host: apply the fixes above and try again")
	}
	return wrap("check the host", err)
}
