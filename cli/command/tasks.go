package command

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"coven/cli/actions"
	"coven/cli/model"
	"coven/cli/progress"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/suggest"
)

// A task's ID is UNIT:NUMBER, since no controller numbers them all.
func taskID(unit ledger.Unit, number int) string { return fmt.Sprintf("%s:%d", unit, number) }

func resolveTask(o model.Observation, id string) (g ledger.Grant, number int, err error) {
	unit, text, numbered := strings.Cut(id, ":")
	if number, err = strconv.Atoi(text); numbered && (err != nil || number < 1) || !strings.Contains(unit, "/") {
		return g, 0, usagef("%q is not a task; write UNIT:NUMBER, like e2e/0:1, or a unit for its newest", id)
	}
	g, err = o.Resolve(unit)
	return g, number, err
}

func taskOf(unit ledger.Unit, stored api.Task) task {
	t := task{ID: taskID(unit, stored.Number), Unit: unit, Status: "running"}
	t.Timing.Started, t.Timing.Completed = stored.Started.Truncate(time.Second), stored.Ended.Truncate(time.Second)
	t.Timing.Enqueued = t.Timing.Started
	for _, e := range stored.Log {
		t.note(e)
	}
	if stored.Outcome != nil {
		t.end(*stored.Outcome)
	}
	switch {
	case stored.Cancelled && t.Status == "running":
		t.Status = "aborting"
	case stored.Cancelled && t.Status == "failed":
		t.Status = "aborted"
	}
	return t
}

func (t *task) note(e api.Event) { t.Log = append(t.Log, e.Time.Format(time.RFC3339)+" "+e.Log) }

func (t *task) end(outcome api.Outcome) {
	t.Status, t.Results.values = "completed", outcome.Results
	if outcome.Failure != "" {
		t.Status, t.Message, t.Results.code = "failed", outcome.Failure, exitFailed
	}
}

func (t *task) lose(err error) {
	t.Status, t.Message, t.Results.code = "error", err.Error(), exitFailed
}

// failure is nil unless the task has failed.
func (t *task) failure(action string) error {
	if t.Message == "" {
		return nil
	}
	if t.Status == "running" {
		return fmt.Errorf("action %s on %s: %s", action, t.Unit, t.Message)
	}
	return fmt.Errorf("action %s failed on %s: %s", action, t.Unit, t.Message)
}

func (t *task) start(cmd *cobra.Command, m *model.Model, g ledger.Grant, action string, args catalog.Args) api.Task {
	started, err := m.Client.StartTask(cmd.Context(), api.PeerOf(g), action, args)
	if err != nil {
		t.lose(err)
	} else {
		*t = taskOf(g.Unit, started)
	}
	return started
}

// attend runs a long action as a task, so that neither an interrupt nor a lost terminal loses its results.
// If waiting reaches its deadline, the task is left running, as Juju leaves it.
func (t *task) attend(waiting context.Context, cmd *cobra.Command, m *model.Model, g ledger.Grant, action string, args catalog.Args) {
	stored := t.start(cmd, m, g, action, args)
	if t.Message != "" {
		return
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Running %s on %s, as task %s\n", action, g.Unit, t.ID)
	stored, err := actions.WatchTask(waiting, m, g, stored, func(e api.Event) { printEvent(cmd, e) })
	if err != nil && errors.Is(waiting.Err(), context.DeadlineExceeded) {
		// The task may have ended since it was last asked for.
		if now, err := m.Client.Task(cmd.Context(), api.PeerOf(g), stored.Number); err == nil {
			stored = now
		}
		if *t = taskOf(g.Unit, stored); stored.Outcome == nil {
			t.Message = "timed out waiting for its results; it goes on, see: " + suggest.Command(m.Name, "show-task "+t.ID+" --watch")
		}
		return
	}
	if err != nil && cmd.Context().Err() != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "Cancelling, and waiting for the action to clean up")
		ctx, stop := signal.NotifyContext(context.WithoutCancel(cmd.Context()), os.Interrupt, syscall.SIGTERM)
		defer stop()
		stored, err = actions.StopTask(ctx, m, g, stored.Number)
	}
	if err != nil {
		t.lose(fmt.Errorf("%w; the task may go on, see: %s", err, suggest.Command(m.Name, "show-task "+t.ID)))
		return
	}
	*t = taskOf(g.Unit, stored)
}

func printEvent(cmd *cobra.Command, e api.Event) {
	fmt.Fprintln(cmd.ErrOrStderr(), e.Time.Local().Format(time.TimeOnly), progress.Printable(e.Log))
}

func addOutput(cmd *cobra.Command) *string {
	return cmd.Flags().StringP("output", "o", "", "the `FOLDER` in which a test run gets one for its log and JUnit file (default: results/ in the model's folder)")
}

// fetch copies the files that a test's results name, and adds their paths on this host.
func (t *task) fetch(cmd *cobra.Command, m *model.Model, g ledger.Grant, dir string) (err error) {
	// A run that was interrupted has files too.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(cmd.Context()), usualTimeout)
	defer cancel()
	for key, remote := range maps.Clone(t.Results.values) {
		if g.Role != catalog.E2E || key != catalog.ResultLog && key != catalog.ResultJUnit {
			continue
		}
		switch local, failure := actions.FetchResult(ctx, m, g, remote, dir); {
		case failure == nil:
			t.Results.values["local-"+key] = local
		case api.IsFinal(failure):
			fmt.Fprintln(cmd.ErrOrStderr(), "WARNING", progress.Printable(failure.Error()))
		default:
			err = errors.Join(err, failure)
		}
	}
	return err
}

func showTaskCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show-task TASK",
		Short: "Show an action that runs, or ran, in the background",
		Long: "Show an action that \"run --background\" started, and fetch a test's files once it\nhas ended. " +
			"A unit's name stands for its newest task. The exit status is 1 if the\ntask has failed.",
		Example: "  coven show-task e2e/0:1 --watch\n  coven show-task e2e/0 --format json",
		Args:    needs(1, 1),
	}
	format, output := addFormat(cmd, formatPlain), addOutput(cmd)
	watch := cmd.Flags().Bool("watch", false, "follow the task to its end")
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, args []string) error {
		g, number, err := resolveTask(o, args[0])
		if err != nil {
			return err
		}
		stored, err := m.Client.Task(cmd.Context(), api.PeerOf(g), number)
		switch {
		case err != nil:
		case *watch:
			stored, err = actions.WatchTask(cmd.Context(), m, g, stored, func(e api.Event) { printEvent(cmd, e) })
		case stored.Outcome == nil && len(stored.Log) > 0:
			printEvent(cmd, stored.Log[len(stored.Log)-1])
		}
		if err != nil {
			return err
		}
		t := taskOf(g.Unit, stored)
		fmt.Fprintf(cmd.ErrOrStderr(), "Task %s, action %s: %s\n", t.ID, stored.Action, t.Status)
		err = errors.Join(t.failure(stored.Action), t.fetch(cmd, m, g, *output))
		if format.structured() {
			return errors.Join(err, write(cmd.OutOrStdout(), format, t))
		}
		return errors.Join(err, t.writeResults(cmd, format))
	})
	return cmd
}

func (t task) writeResults(cmd *cobra.Command, f *format) error {
	if len(t.Results.values) == 0 {
		return nil
	}
	return write(cmd.OutOrStdout(), f, t.Results.values)
}

func cancelTaskCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "cancel-task TASK",
		Short:   "Stop an action that runs in the background",
		Long:    "Stop an action that runs in the background, and wait until it has cleaned up.",
		Example: "  coven cancel-task e2e/0:1",
		Args:    needs(1, 1),
	}
	cmd.RunE = env.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, args []string) error {
		g, number, err := resolveTask(o, args[0])
		if err != nil {
			return err
		}
		stored, err := actions.StopTask(cmd.Context(), m, g, number)
		if t := taskOf(g.Unit, stored); err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "Task %s has ended as %s; see: %s\n", t.ID, t.Status, suggest.Command(m.Name, "show-task "+t.ID))
		}
		return err
	})
	return cmd
}
