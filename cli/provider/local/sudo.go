package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"coven/shared/waiting"
)

// ticketRenewal is well within sudo's usual five to fifteen minutes.
const ticketRenewal = 50 * time.Second

// Elevate lets the privileged steps that follow use sudo without a prompt. It
// asks for the password if sudo wants one, and keeps the ticket alive until
// release is called. For root it does nothing.
func Elevate(ctx context.Context) (release func(), err error) {
	if os.Geteuid() == 0 {
		return func() {}, nil
	}
	return elevate(ctx, ticketRenewal)
}

func elevate(ctx context.Context, renewal time.Duration) (release func(), err error) {
	if _, err := exec.LookPath("sudo"); err != nil {
		return nil, errors.New("cannot get root for local machines: sudo is not installed; install it or run coven as root")
	}
	if renewTicket(ctx) != nil {
		_, _ = fmt.Fprintln(os.Stderr, "Local machines are containers with their own network, which takes root: asking sudo, once.")
		ask := exec.CommandContext(ctx, "sudo", "-v")
		ask.Stderr = os.Stderr
		if err := ask.Run(); err != nil {
			return nil, fmt.Errorf("cannot get root for local machines: sudo refused (%w); run coven in a terminal, as a user who may use sudo", err)
		}
	}
	// The ticket outlasts ctx, for the cleaning up that follows an interrupt.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var keeper sync.WaitGroup
	keeper.Go(func() {
		for waiting.Sleep(ctx, renewal) {
			// The next privileged step reports a lost ticket.
			_ = renewTicket(ctx)
		}
	})
	return func() {
		cancel()
		keeper.Wait()
	}, nil
}

// renewTicket runs a command, because "sudo -v" wants a password even from
// many users who need none.
func renewTicket(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, "sudo", "-n", "true")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd.Run()
}

func callThroughSudo(ctx context.Context, helper []string, req request, s streams) error {
	if len(helper) == 0 {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		helper = []string{self, HelperCommand}
	}
	err := callHelper(ctx, append([]string{"sudo", "-n", "--"}, helper...), req, s)
	if _, ok := errors.AsType[*helperError](err); ok {
		return fmt.Errorf("%w; local machines need root, so check that \"sudo true\" works and try again", err)
	}
	return err
}
