package unit

import (
	"context"
	"errors"
	"fmt"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/agent/api"
	"coven/shared/catalog"
)

// actions runs a Juju action. The agent does the work, except on a unit that has none running.
type actions struct {
	juju    *hook.Context
	charm   catalog.Charm
	machine *machine
	agent   agentClient
	rerun   *rerun
}

// run reports a failure both by action-fail and by its exit code, because only
// the exit code fails "juju run" in a script.
func (a actions) run(ctx context.Context) error {
	outcome, err := a.outcome(ctx)
	if err == nil && outcome.Failure != "" {
		err = errors.New(outcome.Failure)
	}
	if err = errors.Join(err, a.juju.SetResults(ctx, outcome.Results)); err != nil {
		return errors.Join(err, a.juju.Fail(ctx, err.Error()))
	}
	return nil
}

func (a actions) outcome(ctx context.Context) (api.Outcome, error) {
	if a.restoresWithoutAgent() {
		return a.restore(ctx)
	}
	args, err := a.juju.Args(ctx)
	if err != nil {
		return api.Outcome{}, err
	}
	if a.juju.Action == catalog.ActTest {
		declared, _ := a.charm.Action(catalog.ActTest)
		if args, err = declared.Complete(args); err == nil && args.Suite() != catalog.BuiltIn {
			err = a.unpackSuite(ctx)
		}
		if err != nil {
			return api.Outcome{}, err
		}
	}
	switch {
	case !a.machine.installed() && args[catalog.ParamKubeconfig] != "":
		return a.testAlone(ctx, args)
	case !a.machine.installed():
		return api.Outcome{}, fmt.Errorf("%s is not in a cluster; see why with: juju status", a.juju.Unit)
	}
	return a.agent.client.Action(ctx, a.agent.peer, a.juju.Action, args, func(e api.Event) { a.juju.Progress(ctx, e.Log) })
}
