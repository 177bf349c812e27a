package command

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/status"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/relation"
)

// task is one action on one unit, in the shape of Juju's.
type task struct {
	ID      string        `json:"id"`
	Unit    relation.Unit `json:"unit"`
	Status  string        `json:"status"`
	Message string        `json:"message,omitempty"`
	Results results       `json:"results"`
	Log     []string      `json:"log,omitempty"`
	Timing  struct {
		Enqueued  time.Time `json:"enqueued"`
		Started   time.Time `json:"started"`
		Completed time.Time `json:"completed"`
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
	args = catalog.Args{}
	for _, word := range words[i+1:] {
		key, value, ok := strings.Cut(word, "=")
		if _, twice := args[key]; !ok || twice {
			return nil, "", nil, usagef("cannot read %q; give each parameter once, as KEY=VALUE", word)
		}
		args[key] = value
	}
	return words[:i], words[i], args, nil
}

func (c *cli) run() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "run UNIT... ACTION [KEY=VALUE]...",
		Short:   "Run an action, such as the e2e test",
		Long:    "Run an action on each unit in turn, up to the first that fails. A unit may be\ngiven as APP/leader. Interrupting the command cancels the action.",
		Example: "  coven run e2e/0 test\n  coven run worker/1 pause timeout=60\n  coven run master/leader get-kubeconfig --format json",
		Args: cobra.MatchAll(needs(2, -1), func(_ *cobra.Command, words []string) error {
			_, _, _, err := parseRun(words)
			return err
		}),
		ValidArgsFunction: c.completeRun,
	}
	format := addFormat(cmd, formatPlain)
	cmd.RunE = c.onModel(func(cmd *cobra.Command, m *model.Model, o model.Observation, words []string) error {
		names, action, args, err := parseRun(words)
		if err != nil {
			return err
		}
		grants := make([]relation.Grant, len(names))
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
		tasks := map[relation.Unit]task{}
		var failure error
		for i, g := range grants {
			t := runTask(cmd, m, g, action, args)
			t.ID = strconv.Itoa(i + 1)
			if tasks[g.Unit] = t; !format.structured() && len(t.Results.values) > 0 {
				failure = write(cmd.OutOrStdout(), format, t.Results.values)
			}
			if t.Message != "" {
				failure = fmt.Errorf("action %s failed on %s: %s", action, g.Unit, t.Message)
			}
			if failure != nil {
				break
			}
		}
		if format.structured() {
			return errors.Join(failure, write(cmd.OutOrStdout(), format, tasks))
		}
		return failure
	})
	return cmd
}

func runTask(cmd *cobra.Command, m *model.Model, g relation.Grant, action string, args catalog.Args) task {
	t := task{Unit: g.Unit, Status: "completed"}
	t.Timing.Enqueued = time.Now().UTC().Truncate(time.Second)
	t.Timing.Started = t.Timing.Enqueued
	fmt.Fprintf(cmd.ErrOrStderr(), "Running %s on %s\n", action, g.Unit)
	outcome, err := m.Run(cmd.Context(), g, action, args, func(e api.Event) {
		t.Log = append(t.Log, e.Time.Format(time.RFC3339)+" "+e.Log)
		fmt.Fprintln(cmd.ErrOrStderr(), e.Time.Local().Format(time.TimeOnly), progress.Printable(e.Log))
	})
	t.Timing.Completed = time.Now().UTC().Truncate(time.Second)
	t.Results.values = outcome.Results
	switch {
	case err != nil && cmd.Context().Err() != nil:
		t.Status, t.Message, t.Results.code = "aborted", "it was interrupted", exitFailed
	case err != nil:
		t.Status, t.Message, t.Results.code = "error", err.Error(), exitFailed
	case outcome.Failure != "":
		t.Status, t.Message, t.Results.code = "failed", outcome.Failure, exitFailed
	}
	return t
}

func (c *cli) actions() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "actions APP",
		Short:             "List an application's actions",
		Example:           "  coven actions worker",
		Args:              needs(1, 1),
		ValidArgsFunction: c.completeApps,
	}
	format := addFormat(cmd, formatTabular)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		m, err := c.home.Open(c.modelName)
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
		if format.structured() {
			return write(cmd.OutOrStdout(), format, descriptions)
		}
		return status.Table(cmd.OutOrStdout(), rows)
	}
	return cmd
}
