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

// The relation to Juju's ceph-mon ends here: what it yields becomes the options
// that an operator would set for an existing Ceph.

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

// readCeph looks at what is on a master's ceph-client endpoint.
func (u *unit) readCeph(ctx context.Context, _ *phase.Pass) error {
	if !u.isMaster() || u.home == "" {
		return nil
	}
	ids, err := u.juju.Relations(ctx, catalog.CephClient)
	if err == nil && len(ids) == 0 {
		if len(u.goal.Ceph) == 0 {
			return nil
		}
		// The relation is new to this unit or on its way out; the controller will tell which.
		u.unfinished = true
		return u.keepCeph(ctx, nil)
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
		u.unsure, u.partial = true, true
		return err
	case o.Leader != "":
		// It is ceph-dev, which joins like Coven's other applications.
		u.control = append(u.control, ids[0])
		return nil
	case u.wanted.Options[catalog.OptCephMonitors] != "":
		u.unsure = true
		return phase.Blocked("%s is related and %s is set, and a cluster takes one Ceph; clear the option, or remove the relation", app, catalog.OptCephMonitors)
	}
	if answered, err := u.askMonitors(ctx, ids[0], app); !answered {
		return u.keepCeph(ctx, err)
	}
	return nil
}

// keepCeph holds on to what the relation last gave, while it gives nothing.
func (u *unit) keepCeph(ctx context.Context, why error) error {
	last, err := offerKey.Get(ctx, u.home.OfApp(u.masters))
	if u.unsure = u.unsure || err != nil; err == nil && last.Application != nil {
		for _, key := range []string{catalog.OptCephMonitors, catalog.OptCephUser, catalog.OptCephKey} {
			u.wanted.Options[key] = last.Application.Options[key]
		}
	}
	return cmp.Or(err, why)
}

// askMonitors has only the leader ask. The monitors carry out every unit's
// request again and again, and the last one sets the user's rights.
func (u *unit) askMonitors(ctx context.Context, r hook.Relation, app string) (answered bool, err error) {
	// Clusters in other models may share this Ceph, under the same application name.
	user := fmt.Sprintf("coven-%.8s-%s", u.juju.ModelUUID, u.wanted.App)
	// A monitor has one key for the whole relation, and makes another for a unit that names no user.
	own, names := r.Of(u.juju.Unit), hook.Settings{"application-name": user, "unit-name": string(u.juju.Unit)}
	asks := !u.leading.IsZero() && u.installed()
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
		// Any master may come to propose what the leader offers.
		if key := bags[i]["key"]; key != "" {
			u.secrets.Add(key)
		}
	}
	// Bad options have their own status.
	if !asks || len(u.wanted.Check(u.wanted.App)) > 0 {
		return false, nil
	}
	s, err := u.look(ctx)
	if err != nil {
		u.unfinished = true
		return false, phase.Waiting("waiting for the agent")
	}
	wanted := spec.Spec{Applications: map[string]spec.Application{u.wanted.App: u.wanted.Application}}.Ceph()
	request := newBrokerRequest(user, wanted, s.Storage)
	text, err := json.Marshal(request)
	if err == nil {
		err = own.Write(ctx, hook.Settings{"broker_req": string(text)})
	}
	if err != nil {
		return false, err
	}
	monitors, key, err := readMonitors(bags, app, u.juju.Unit, request.RequestID)
	if err != nil {
		return false, err
	}
	u.wanted.Options[catalog.OptCephMonitors], u.wanted.Options[catalog.OptCephUser] = strings.Join(monitors, " "), user
	u.wanted.Options[catalog.OptCephKey] = string(spec.RefOf(key))
	return true, nil
}

// readMonitors returns their addresses and the user's key, once the request is carried out.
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
