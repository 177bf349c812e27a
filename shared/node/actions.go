package node

import (
	"context"
	"errors"
	"net/http"
	"time"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/catalog"
)

const restartTimeout = 3 * time.Minute

// Actions runs the actions that masters and workers share.
type Actions struct {
	Self    *agent.Identity
	Replica *agent.Replica
	Systemd agent.Systemd
	// Lock keeps the unit's passes from running.
	Lock func(context.Context) (unlock func(), err error)
	// Changed is called after an action that may have changed the node.
	Changed func()
}

// All returns the actions by name.
func (a *Actions) All() map[string]agent.Action {
	return map[string]agent.Action{
		catalog.ActPause: func(ctx context.Context, args catalog.Args, log func(string)) (api.Results, error) {
			r := api.Cordon{Drain: true, Force: args.Bool(catalog.ParamForce), DeleteEmptyDir: args.Bool(catalog.ParamEmptyDir), Timeout: args.Seconds(catalog.ParamTimeout)}
			return a.cordon(ctx, r, "paused", log)
		},
		catalog.ActResume: func(ctx context.Context, _ catalog.Args, log func(string)) (api.Results, error) {
			return a.cordon(ctx, api.Cordon{}, "resumed", log)
		},
		catalog.ActExplainPolicy: func(ctx context.Context, args catalog.Args, _ func(string)) (api.Results, error) {
			return explainPolicy(ctx, a.Replica.Ledger(), args)
		},
		catalog.ActRestart: func(ctx context.Context, _ catalog.Args, log func(string)) (api.Results, error) {
			return a.Restart(ctx, log)
		},
	}
}

// cordon goes through a master, since a node's own credentials do not allow a drain.
func (a *Actions) cordon(ctx context.Context, r api.Cordon, done string, log func(string)) (api.Results, error) {
	defer a.Changed()
	outcome, err := api.AskMasters(a.Replica.View(), func(master api.Peer) (api.Outcome, error) {
		return a.Self.Client.Cordon(ctx, master, r, func(e api.Event) { log(e.Log) })
	})
	if err != nil {
		return nil, err
	}
	if outcome.Failure != "" {
		return nil, errors.New(outcome.Failure)
	}
	return api.Results{"node": a.Replica.Grant().Node, "status": done}, nil
}

// Restart restarts Coven's containerd and the kubelet, which leaves pods running.
func (a *Actions) Restart(ctx context.Context, log func(string)) (api.Results, error) {
	ctx, cancel := context.WithTimeout(ctx, restartTimeout)
	defer cancel()
	unlock, err := a.Lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	defer a.Changed()
	results := api.Results{}
	services := []string{"containerd", "kubelet"}
	if runtimeFor(a.Replica.Ledger().Spec, a.Self.Name).external {
		services = services[1:]
	}
	for _, name := range services {
		log("restarting " + name)
		if err := a.Systemd.Restart(ctx, name+".service"); err != nil {
			return results, err
		}
		results[name] = "restarted"
	}
	return results, AwaitHealthy(ctx, "kubelet", http.DefaultClient, kubeletHealth)
}
