package command

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"coven/cli/model"
	"coven/cli/status"
	"coven/cli/wait"
	"coven/shared/suggest"
)

// The output formats.
const (
	formatTabular = "tabular"
	formatPlain   = "plain"
	formatJSON    = "json"
	formatYAML    = "yaml"
)

// format is the --format flag.
type format struct {
	value   string
	choices []string
}

// addFormat adds the flag. Every command that has it offers JSON and YAML.
func addFormat(cmd *cobra.Command, byDefault string) *format {
	f := &format{byDefault, slices.Compact([]string{byDefault, formatYAML, formatJSON})}
	cmd.Flags().Var(f, "format", "output format: "+strings.Join(f.choices, ", "))
	completeFlag(cmd, "format", cobra.FixedCompletions(f.choices, cobra.ShellCompDirectiveNoFileComp))
	return f
}

func (f *format) String() string { return f.value }
func (f *format) Type() string   { return "string" }

func (f *format) Set(value string) error {
	if !slices.Contains(f.choices, value) {
		return fmt.Errorf("use one of %s", strings.Join(f.choices, ", "))
	}
	f.value = value
	return nil
}

func (f *format) structured() bool { return f.value == formatJSON || f.value == formatYAML }

// write prints v as JSON if that is the format, and else as YAML.
func write[T any](out io.Writer, f *format, v T) error {
	if f.value == formatJSON {
		return json.NewEncoder(out).Encode(v)
	}
	data, err := yaml.Marshal(v)
	if err == nil {
		_, err = out.Write(data)
	}
	return err
}

// writeTable prints rows, or v if the format is JSON or YAML.
func writeTable[T any](out io.Writer, f *format, v T, rows [][]string) error {
	if f.structured() {
		return write(out, f, v)
	}
	return status.Table(out, rows)
}

// waitFlags are those of a command that waits for the cluster.
type waitFlags struct {
	noWait  bool
	timeout time.Duration
}

const usualTimeout = 10 * time.Minute

func addTimeout(cmd *cobra.Command, byDefault time.Duration) *waitFlags {
	p := &waitFlags{}
	cmd.Flags().DurationVar(&p.timeout, "timeout", byDefault, "how long to wait for the cluster")
	return p
}

func addWaitFlags(cmd *cobra.Command) *waitFlags { return addWaitFlagsOf(cmd, usualTimeout) }

func addWaitFlagsOf(cmd *cobra.Command, byDefault time.Duration) *waitFlags {
	p := addTimeout(cmd, byDefault)
	cmd.Flags().BoolVar(&p.noWait, "no-wait", false, "return once the agents have the change")
	return p
}

func (env *environment) await(ctx context.Context, m *model.Model, p *waitFlags, goal wait.Goal) error {
	if p.noWait {
		return nil
	}
	goal.Timeout = p.timeout
	err := wait.For(ctx, m, goal, env.board)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("interrupted; the agents go on, and %q shows how far they are", suggest.Command(m.Name, "status"))
	}
	return err
}

func addNoPrompt(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("no-prompt", false, "do not ask for confirmation")
}

// confirm has the operator type the answer before something is destroyed.
func confirm(cmd *cobra.Command, question string, answers ...string) error {
	fmt.Fprint(cmd.ErrOrStderr(), question)
	typed := make(chan string, 1)
	go func() {
		// The end of the input is an empty answer.
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
		typed <- line
	}()
	select {
	case <-cmd.Context().Done():
	case line := <-typed:
		if slices.Contains(answers, strings.ToLower(strings.TrimSpace(line))) {
			return nil
		}
		if strings.HasSuffix(line, "\n") {
			return errors.New("not confirmed, so nothing was changed")
		}
	}
	fmt.Fprintln(cmd.ErrOrStderr())
	return errors.New("not confirmed, so nothing was changed; in a script, pass --no-prompt")
}
