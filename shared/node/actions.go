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

// Actions are those that masters and workers share.
func (n *Node) Actions() map[string]agent.Action {
	return map[string]agent.Action{
		catalog.ActPause: func(ctx context.Context, args catalog.Args, log func(string)) (api.Results, error) {
			r := api.Cordon{Drain: true, Force: args.Bool(catalog.ParamForce), DeleteEmptyDir: args.Bool(catalog.ParamEmptyDir), Timeout: args.Seconds(catalog.ParamTimeout)}
			return n.cordon(ctx, r, "paused", log)
		},
		catalog.ActResume: func(ctx context.Context, _ catalog.Args, log func(string)) (api.Results, error) {
			return n.cordon(ctx, api.Cordon{}, "resumed", log)
		},
		catalog.ActRestart: func(ctx context.Context, _ catalog.Args, log func(string)) (api.Results, error) {
			return n.Restart(ctx, log)
		},
	}
}

// cordon goes through a master, since a node's own credentials do not allow a drain.
func (n *Node) cordon(ctx context.Context, r api.Cordon, done string, log func(string)) (api.Results, error) {
	defer n.touched.Store(true)
	outcome, err := api.AskMasters(n.Replica.View(), func(master api.Peer) (api.Outcome, error) {
		return n.Client.Cordon(ctx, master, r, func(e api.Event) { log(e.Log) })
	})
	if err != nil {
		return nil, err
	}
	if outcome.Failure != "" {
		return nil, errors.New(outcome.Failure)
	}
	return api.Results{"node": n.Replica.Grant().Node, "status": done}, nil
}

// Restart restarts Coven's containerd and the kubelet, which leaves pods running.
func (n *Node) Restart(ctx context.Context, log func(string)) (api.Results, error) {
	ctx, cancel := context.WithTimeout(ctx, restartTimeout)
	defer cancel()
	unlock, err := n.Lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	defer n.touched.Store(true)
	results := api.Results{}
	services := []string{"containerd", "kubelet"}
	if n.runtime().outside {
		services = services[1:]
	}
	for _, name := range services {
		log("restarting " + name)
		if err := n.Services.Systemd.Restart(ctx, name+".service"); err != nil {
			return results, err
		}
		results[name] = "restarted"
	}
	return results, AwaitHealthy(ctx, "kubelet", http.DefaultClient, kubeletHealth)
}
