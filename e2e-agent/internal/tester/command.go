package tester

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"coven/e2e-agent/internal/upstream"
	"coven/shared/agent/api"
	"coven/shared/catalog"
)

// testCommand is the action for a cluster that Coven did not make. It needs no model and no root.
func testCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     catalog.ActTest + " kubeconfig=FILE [KEY=VALUE]...",
		Short:   "Run upstream's tests on any cluster, with the test action's parameters",
		Example: `  e2e-agent test --payload "$(coven payload build --with e2e)" kubeconfig=$HOME/.kube/config suite=conformance`,
	}
	from := cmd.Flags().String("payload", api.SuiteDir, "the `FOLDER` of a payload that has upstream's tests")
	output := cmd.Flags().StringP("output", "o", ".", "the `FOLDER` in which the run makes one for its files")
	events := cmd.Flags().Bool("json", false, "print the progress and the outcome as lines of JSON")
	var args catalog.Args
	cmd.Args = func(_ *cobra.Command, words []string) (err error) {
		action, _ := catalog.ForRole(catalog.E2E).Action(catalog.ActTest)
		if args, err = catalog.ParseArgs(words); err == nil {
			args, err = action.Complete(args)
		}
		if err == nil && args[catalog.ParamKubeconfig] == "" {
			err = fmt.Errorf("name the cluster with %s=FILE", catalog.ParamKubeconfig)
		}
		return err
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		// A closed pipe or terminal must not interrupt the tests' cleanup.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
		defer stop()
		emit := func(e api.Event) error { return json.NewEncoder(cmd.OutOrStdout()).Encode(e) }
		r := suiteRun{Run: upstream.Run{Args: args}, from: *from, log: func(line string) {
			if *events {
				// If nobody reads, the outcome cannot be written either.
				_ = emit(api.Event{Time: time.Now().UTC(), Log: line})
				return
			}
			fmt.Fprintln(cmd.ErrOrStderr(), time.Now().Format(time.TimeOnly), line)
		}}
		r.Progress = func(p upstream.Progress) { r.log(describe(p)) }
		results, err := r.runStandalone(ctx, *output)
		if *events {
			return errors.Join(err, emit(api.Event{Time: time.Now().UTC(), Outcome: new(api.OutcomeOf(results, err))}))
		}
		if len(results) == 0 {
			return err
		}
		text, bad := yaml.Marshal(results)
		fmt.Fprint(cmd.OutOrStdout(), string(text))
		return errors.Join(err, bad)
	}
	return cmd
}

func (r suiteRun) runStandalone(ctx context.Context, output string) (results api.Results, err error) {
	if r.Kubeconfig, err = filepath.Abs(r.Args[catalog.ParamKubeconfig]); err != nil {
		return nil, err
	}
	if output, err = filepath.Abs(output); err == nil {
		err = os.MkdirAll(output, 0o700)
	}
	if err == nil {
		r.Dir, err = os.MkdirTemp(output, "e2e-"+time.Now().UTC().Format("20060102-150405-"))
	}
	if err == nil {
		r.Scratch, err = os.MkdirTemp("", "coven-e2e-")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot make the run's folders: %w", err)
	}
	results, err = r.do(ctx)
	// This removes the folder only if it is empty.
	_ = os.Remove(r.Dir)
	return results, errors.Join(err, os.RemoveAll(r.Scratch))
}
