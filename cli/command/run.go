package command

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"coven/cli/actions"
	"coven/cli/model"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/suggest"
)

// task is one action on one unit, or one command on a machine, in the shape of Juju's.
type task struct {
	ID      string      `json:"id"`
	Unit    ledger.Unit `json:"unit,omitempty"`
	Machine string      `json:"machine,omitempty"`
	Status  string      `json:"status"`
	Message string      `json:"message,omitempty"`
	Results results     `json:"results"`
	Log     []string    `json:"log,omitempty"`
	Timing  struct {
		Enqueued  time.Time `json:"enqueued"`
		Started   time.Time `json:"started"`
		Completed time.Time `json:"completed,omitzero"`
	} `json:"timing"`
}

// results holds Juju's numeric return code among the action's text.
type results struct {
	values api.Results
	code   int
}

func (r results) MarshalJSON() ([]byte, error) {
	fields := map[string]json.RawMessage{"return-code": []byte(strconv.Itoa(r.code))}
	for key, value := range r.values {
		// Any text can be encoded.
		fields[key], _ = json.Marshal(value)
	}
	return json.Marshal(fields)
}

// parseRun splits UNIT... ACTION [KEY=VALUE]...
func parseRun(words []string) (units []string, action string, args catalog.Args, err error) {
	i := slices.IndexFunc(words, func(w string) bool { return !strings.Contains(w, "/") || strings.Contains(w, "=") })
	if i == 0 {
		return nil, "", nil, usagef("%q is not a unit name; write APPLICATION/NUMBER, like e2e/0", words[0])
	} else if i < 0 {
		return nil, "", nil, usagef(`no action is named; "coven actions APP" lists them`)
	}
	if args, err = catalog.ParseArgs(words[i+1:]); err != nil {
		return nil, "", nil, usageError{err}
	}
	return words[:i], words[i], args, nil
}

func runCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "run UNIT... ACTION [KEY=VALUE]...",
		Short:   "Run an action, such as the e2e test",
		Long:    "Run an action on each unit in turn, up to the first that fails. A unit may be\ngiven as APP/leader. Interrupting the command cancels the action.\n\nFor upstream's tests, the command first gives the unit those of the cluster's\nversion, and builds them if need be.",
		Example: "  coven run e2e/0 test\n  coven run e2e/0 test suite=conformance --background\n  coven run worker/1 pause timeout=60 --wait 2m\n  coven run master/leader get-kubeconfig --format json",
		Args: cobra.MatchAll(needs(2, -1), func(_ *cobra.Command, words []string) error {
			_, _, _, err := parseRun(words)
			return err
		}),
		ValidArgsFunction: env.completeRun,
	}
	r := runner{env: env, format: addFormat(cmd, formatPlain), output: addOutput(cmd)}
	cmd.Flags().BoolVar(&r.background, "background", false, "return once the action has started; see show-task and cancel-task")
	cmd.Flags().StringVar(&r.payload, "payload", "", "the `FOLDER` or file of a payload to take upstream's tests from")
	cmd.Flags().DurationVar(&r.wait, "wait", 0, "fail if there is no result within this time, and leave the action running as a task (default: no limit)")
	cmd.MarkFlagsMutuallyExclusive("background", "wait")
	cmd.MarkFlagsMutuallyExclusive("background", "output")
	cmd.RunE = env.onModel(r.run)
	return cmd
}

// runner is the run command, with its flags.
type runner struct {
	env        *environment
	format     *format
	output     *string
	payload    string
	background bool
	wait       time.Duration
}

func (r *runner) run(cmd *cobra.Command, m *model.Model, o model.Observation, words []string) error {
	names, action, args, err := parseRun(words)
	if err != nil {
		return err
	}
	grants := make([]ledger.Grant, len(names))
	for i, name := range names {
		if grants[i], err = o.Resolve(name); err != nil {
			return err
		}
		declared, err := catalog.ForRole(grants[i].Role).FindAction(action)
		if err == nil {
			_, err = declared.Complete(args)
		}
		if err != nil {
			return usageError{err}
		}
	}
	if err := r.supply(cmd.Context(), m, grants, action, args); err != nil {
		return err
	}
	waiting, cancel := limit(cmd.Context(), r.wait)
	defer cancel()
	tasks := map[ledger.Unit]task{}
	var failure error
	for i, g := range grants {
		t := task{ID: strconv.Itoa(i + 1), Unit: g.Unit}
		switch {
		case r.background:
			if t.start(cmd, m, g, action, args); t.Message == "" {
				fmt.Fprintf(cmd.ErrOrStderr(), "Started %s as task %s; follow it with: %s\n", action, t.ID, suggest.Command(m.Name, "show-task "+t.ID+" --watch"))
			}
		case runsUpstream(action, args) || r.wait > 0:
			t.attend(waiting, cmd, m, g, action, args)
		default:
			t.run(cmd, m, g, action, args)
		}
		failure = t.fetch(cmd, m, g, *r.output)
		if tasks[g.Unit] = t; !r.format.structured() {
			failure = errors.Join(failure, t.writeResults(cmd, r.format))
		}
		if failure = errors.Join(t.failure(action), failure); failure != nil {
			break
		}
	}
	if r.format.structured() {
		return errors.Join(failure, write(cmd.OutOrStdout(), r.format, tasks))
	}
	return failure
}

// limit ends ctx after the time of a --wait flag, where zero means never.
func limit(ctx context.Context, wait time.Duration) (context.Context, context.CancelFunc) {
	if wait == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, wait)
}

func runsUpstream(action string, args catalog.Args) bool {
	return action == catalog.ActTest && args.Suite().IsUpstream()
}

// supply gives the units upstream's tests, if the action needs them.
func (r *runner) supply(ctx context.Context, m *model.Model, grants []ledger.Grant, action string, args catalog.Args) error {
	switch needed := runsUpstream(action, args); {
	case !needed && r.payload != "":
		return usagef("--payload is for upstream's tests; leave it out, or select those with %s=%s", catalog.ParamSuite, catalog.Conformance)
	case !needed || r.payload == "" && m.Machines.Check() != nil:
		return nil //nolint:nilerr // Without its machines, a model makes do with what the unit holds.
	}
	images := args.Images()
	if args[catalog.ParamKubeconfig] != "" {
		images = catalog.OfficialImages
	}
	return m.Machines.Enter(ctx, func() error {
		for _, g := range grants {
			if err := actions.SupplySuite(ctx, m, g, r.payload, images, r.env.board); err != nil {
				return err
			}
		}
		return nil
	})
}

func (t *task) run(cmd *cobra.Command, m *model.Model, g ledger.Grant, action string, args catalog.Args) {
	t.Timing.Enqueued = time.Now().UTC().Truncate(time.Second)
	t.Timing.Started = t.Timing.Enqueued
	fmt.Fprintf(cmd.ErrOrStderr(), "Running %s on %s\n", action, g.Unit)
	outcome, err := m.Client.Action(cmd.Context(), api.PeerOf(g), action, args, func(e api.Event) {
		t.note(e)
		printEvent(cmd, e)
	})
	t.Timing.Completed = time.Now().UTC().Truncate(time.Second)
	switch t.end(outcome); {
	case err != nil && cmd.Context().Err() != nil:
		t.Status, t.Message, t.Results.code = "aborted", "it was interrupted", exitFailed
	case err != nil:
		t.lose(err)
	}
}

func actionsCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "actions APP",
		Aliases:           []string{"list-actions"},
		Short:             "List an application's actions",
		Example:           "  coven actions worker",
		Args:              needs(1, 1),
		ValidArgsFunction: env.completeApps,
	}
	format := addFormat(cmd, formatTabular)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		m, err := env.home.Open(env.modelName)
		if err != nil {
			return err
		}
		app, err := m.Ledger().Application(args[0])
		if err != nil {
			return err
		}
		rows, descriptions := [][]string{{"Action", "Description"}}, map[string]string{}
		for _, a := range catalog.ForRole(app.Role).Actions {
			rows, descriptions[a.Name] = append(rows, []string{a.Name, a.Description}), a.Description
			for _, p := range a.Params {
				rows = append(rows, []string{"  " + p.Name + "=" + p.Default, p.Description})
			}
		}
		return writeTable(cmd.OutOrStdout(), format, descriptions, rows)
	}
	return cmd
}
