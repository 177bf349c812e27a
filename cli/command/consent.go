package command

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/proposal"
	"coven/shared/agent/api"
)

// consent gets the operator's yes for what a command would delete or switch off.
type consent struct {
	cmd      *cobra.Command
	noPrompt *bool
}

func addConsent(cmd *cobra.Command) consent { return consent{cmd, addNoPrompt(cmd)} }

// ask names the losses that the masters foresee, after those that the caller
// knows of. If there are any, it needs a yes or --no-prompt.
func (c consent) ask(m *model.Model, q api.LossQuery, known ...string) error {
	losses, err := proposal.Losses(c.cmd.Context(), m, q)
	if proposal.IsUnanswered(err) && *c.noPrompt {
		fmt.Fprintln(c.cmd.ErrOrStderr(), "WARNING "+progress.Printable(err.Error()))
	} else if err != nil {
		return err
	}
	if losses = append(known, losses...); len(losses) == 0 {
		return nil
	}
	showSection(c.cmd.ErrOrStderr(), "In model "+m.Name+", this will:", losses)
	if *c.noPrompt {
		return nil
	}
	return confirm(c.cmd, "Continue [y/N]? ", "y", "yes")
}

func showSection(out io.Writer, heading string, lines []string) {
	fmt.Fprintln(out, heading)
	for _, line := range lines {
		fmt.Fprintln(out, "  "+progress.Printable(line))
	}
}
