package unit

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/spec"
	"coven/shared/storage"
)

// cephClient is a master's ceph-client endpoint. It turns a relation to Juju's ceph-mon
// into the options that an operator would set for an existing Ceph, so the agents never see that relation.
type cephClient struct {
	juju    *hook.Context
	machine *machine
	agent   agentClient
	rerun   *rerun
}

// read adds what is on the endpoint to the hook's inputs: ceph-dev to rel, or ceph-mon's answer to opts.
func (c cephClient) read(ctx context.Context, goal hook.Goal, rel *relations, opts *options) error {
	if !c.machine.isMaster() || rel.home == "" {
		return nil
	}
	ids, err := c.juju.Relations(ctx, catalog.CephClient)
	if err == nil && len(ids) == 0 {
		if len(goal.Ceph) == 0 {
			return nil
		}
		// The relation is new to this unit or on its way out; the controller will tell which.
		c.rerun.request()
		return keepLastCeph(ctx, rel.mastersBag(), opts, nil)
	}
	var app string
	var o offer
	if err == nil {
		app, err = ids[0].App(ctx)
	}
	if err == nil {
		o, err = skipUnreadable(offerKey.Get(ctx, ids[0].OfApp(app)))
	}
	switch {
	case err != nil:
		opts.incomplete, rel.incomplete = true, true
		return err
	case o.Leader != "":
		// It is ceph-dev, which joins like Coven's other applications.
		rel.control = append(rel.control, ids[0])
		return nil
	case opts.wanted.Options[catalog.OptCephMonitors] != "":
		opts.incomplete = true
		return phase.Blocked("%s is related and %s is set, and a cluster takes one Ceph; clear the option, or remove the relation", app, catalog.OptCephMonitors)
	}
	if answered, err := c.askMonitors(ctx, ids[0], app, rel.leads(), opts); !answered {
		return keepLastCeph(ctx, rel.mastersBag(), opts, err)
	}
	return nil
}

// keepLastCeph keeps the Ceph options of the last offer while the relation gives none, and returns why.
func keepLastCeph(ctx context.Context, bag hook.Bag, opts *options, why error) error {
	last, err := offerKey.Get(ctx, bag)
	if opts.incomplete = opts.incomplete || err != nil; err == nil && last.Application != nil {
		for _, key := range []string{catalog.OptCephMonitors, catalog.OptCephUser, catalog.OptCephKey} {
			opts.wanted.Options[key] = last.Application.Options[key]
		}
	}
	return cmp.Or(err, why)
}

// askMonitors asks for the pool and the user. Only the leader asks, because the monitors
// repeat every unit's request, and the last one would set the user's rights.
func (c cephClient) askMonitors(ctx context.Context, r hook.Relation, app string, leads bool, opts *options) (answered bool, err error) {
	// Clusters in other models may share this Ceph, under the same application name.
	user := fmt.Sprintf("coven-%.8s-%s", c.juju.ModelUUID, opts.wanted.App)
	// A monitor has one key for the whole relation, and makes another for a unit that names no user.
	own, names := r.Of(c.juju.Unit), hook.Settings{"application-name": user, "unit-name": string(c.juju.Unit)}
	asks := leads && c.machine.installed()
	if !asks {
		names["broker_req"] = ""
	}
	if err := own.Write(ctx, names); err != nil {
		return false, err
	}
	units, err := r.Units(ctx)
	if err != nil {
		return false, err
	}
	bags := make([]hook.Settings, len(units))
	for i, monitor := range units {
		if bags[i], err = r.Of(monitor).Read(ctx); err != nil {
			return false, err
		}
		// Every master keeps the key, since any of them may have to propose the leader's offer.
		if key := bags[i]["key"]; key != "" {
			opts.secrets.Add(key)
		}
	}
	// Invalid options are reported by the next phase.
	if !asks || len(opts.faults()) > 0 {
		return false, nil
	}
	s, err := c.agent.snapshot(ctx)
	if err != nil {
		c.rerun.request()
		return false, phase.Waiting("waiting for the agent")
	}
	wanted := spec.Spec{Applications: map[string]spec.Application{opts.wanted.App: opts.wanted.Application}}.Ceph()
	request := newBrokerRequest(user, wanted, s.view.Storage)
	text, err := json.Marshal(request)
	if err == nil {
		err = own.Write(ctx, hook.Settings{"broker_req": string(text)})
	}
	if err != nil {
		return false, err
	}
	monitors, key, err := readMonitors(bags, app, c.juju.Unit, request.RequestID)
	if err != nil {
		return false, err
	}
	opts.wanted.Options[catalog.OptCephMonitors], opts.wanted.Options[catalog.OptCephUser] = strings.Join(monitors, " "), user
	opts.wanted.Options[catalog.OptCephKey] = string(spec.RefOf(key))
	return true, nil
}

// cephReplicas is what Ceph's own charms ask for.
const cephReplicas = 3

type brokerRequest struct {
	APIVersion int        `json:"api-version"`
	RequestID  string     `json:"request-id"`
	Ops        []brokerOp `json:"ops"`
}

type brokerOp struct {
	Op          string   `json:"op"`
	Name        string   `json:"name,omitempty"`
	Replicas    int      `json:"replicas,omitempty"`
	AppName     string   `json:"app-name,omitempty"`
	Client      string   `json:"client,omitempty"`
	Permissions []string `json:"permissions,omitempty"`
}

type brokerResponse struct {
	ExitCode  int    `json:"exit-code"`
	RequestID string `json:"request-id"`
	Stderr    string `json:"stderr"`
}

// newBrokerRequest asks for the wanted pool, and keeps the rights to the one in
// use, which may be another that still holds volumes.
func newBrokerRequest(user string, wanted spec.Ceph, inUse *ledger.Storage) brokerRequest {
	rights := storage.ControllerCapabilities(wanted.Pool, wanted.FileSystem)
	if inUse != nil {
		for i, old := range storage.ControllerCapabilities(inUse.Pool, inUse.FileSystem) {
			if old != rights[i] {
				rights[i] += ", " + old
			}
		}
	}
	r := brokerRequest{APIVersion: 1, Ops: []brokerOp{
		{Op: "create-pool", Name: wanted.Pool, Replicas: cephReplicas, AppName: "rbd"},
		{Op: "set-key-permissions", Client: user, Permissions: rights},
	}}
	r.RequestID = host.Digest(fmt.Append(nil, r.Ops))[:16]
	return r
}

// readMonitors returns the monitors' addresses and the user's key, once the request is carried out.
func readMonitors(bags []hook.Settings, app string, self ledger.Unit, request string) (monitors []string, key string, err error) {
	done := false
	var failure string
	for _, bag := range bags {
		key = cmp.Or(key, bag["key"])
		monitors = append(monitors, strings.Fields(bag["ceph-public-address"])...)
		var response brokerResponse
		if json.Unmarshal([]byte(bag["broker-rsp-"+strings.ReplaceAll(string(self), "/", "-")]), &response) != nil {
			continue
		}
		done = done || response.RequestID == request && response.ExitCode == 0
		// The answer to a request that broke the broker has no ID.
		if response.ExitCode != 0 && (response.RequestID == request || response.RequestID == "") {
			failure = cmp.Or(response.Stderr, "it gave no reason")
		}
	}
	switch {
	case !done && failure != "":
		return nil, "", phase.Blocked("%s cannot make the pool and the user: %s; see its log", app, failure)
	case !done || key == "" || monitors == nil:
		return nil, "", phase.Waiting("waiting for %s to make the pool and give a key", app)
	}
	slices.Sort(monitors)
	return slices.Compact(monitors), key, nil
}
