// Package unit is a Juju unit of one of Coven's charms. Every hook does the
// same: it reads all that Juju and the agent say, and does what is left to do.
package unit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"sigs.k8s.io/yaml"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

type unit struct {
	juju    *hook.Context
	charm   catalog.Charm
	place   place
	state   state
	systemd host.Systemd
	client  *api.Client
	agent   api.Peer

	// These are read once in each hook.
	goal   hook.Goal
	wanted ledger.Configuration
	// secrets holds the values that wanted refers to.
	secrets spec.Secrets
	// unsure is set if a part of wanted could not be read, so that it must not be used.
	unsure bool
	// home is the relation that the unit's grant comes on: a master's peers, or
	// another unit's relation to the masters. It is empty while there is none.
	home hook.Relation
	// masters is the application at the other end of home.
	masters string
	// control lists a master's relations to Coven's other applications.
	control []hook.Relation
	// partial is set if control may lack one.
	partial bool
	claim   claim
	// leading is when the unit was found to lead, if it was.
	leading time.Time
	// refusals are those that a master has made in this hook.
	refusals refusals

	// unfinished has the watcher run another hook soon, for want of an event.
	unfinished bool
}

// Dispatch runs a hook or an action.
func Dispatch(ctx context.Context, juju *hook.Context) error {
	charm, err := readCharm(juju.CharmDir)
	if err != nil {
		return err
	}
	u := &unit{juju: juju, charm: charm, place: placeFor(charm.Role), secrets: spec.Secrets{}}
	u.client, u.agent = api.Local(api.SocketPath(charm.Role))
	if u.state, err = host.LoadOptional[state](u.place.stateFile()); err != nil {
		return err
	}
	switch {
	case juju.Action != "":
		return u.act(ctx)
	case juju.Hook == "stop":
		return u.stop(ctx)
	case juju.Hook == "remove":
		return u.remove(ctx)
	}
	return u.reconcile(ctx)
}

func readCharm(dir string) (catalog.Charm, error) {
	var metadata struct {
		Name string `json:"name"`
	}
	data, err := os.ReadFile(filepath.Join(dir, "metadata.yaml"))
	if err == nil {
		err = yaml.Unmarshal(data, &metadata)
	}
	charm, known := catalog.ByName(metadata.Name)
	if err == nil && !known {
		err = fmt.Errorf("%q is none of Coven's charms", metadata.Name)
	}
	return charm, err
}

func (u *unit) isMaster() bool { return u.charm.Role == catalog.Master }

// reconcile leaves its trouble in the status and does not fail the hook, which
// would stop the very hooks that bring the fix.
func (u *unit) reconcile(ctx context.Context) (err error) {
	if u.goal, err = u.juju.Goal(ctx); err != nil {
		return err
	}
	// A unit that is being removed sees every relation break, and must not tell the cluster so.
	if !u.goal.Own[u.juju.Unit] || u.juju.Departing == u.juju.Unit {
		return u.noteNeed(u.goal)
	}
	pass := &phase.Pass{
		Announce: func(_, what string) { u.juju.Log(ctx, what) },
		Finished: func(_ string, _ time.Duration, err error) {
			u.unfinished = u.unfinished || phase.StateOf(err) == relation.Error
		},
	}
	status := pass.Run(ctx, []phase.Phase{
		{Name: "machine", Run: u.prepareMachine, Aside: true},
		{Name: "payload", Run: u.unpackPayload, Aside: true},
		{Name: "relations", Run: u.readRelations},
		{Name: "secrets", Run: u.readSecrets, Aside: true},
		{Name: "ceph", Run: u.readCeph, Aside: true},
		{Name: "options", Run: u.offerOptions, Aside: true},
		{Name: "join", Run: u.join},
		{Name: "agent", Run: u.consultAgent},
	})
	if status.State == relation.Error {
		status.State, status.Message = relation.Maintenance, "retrying: "+status.Message
	}
	for _, warning := range pass.Record.Conditions.Warnings() {
		status.Message = sentences(status.Message, warning.Error())
	}
	return errors.Join(u.juju.SetStatus(ctx, status.State, status.Message), u.markUnfinished())
}

func sentences(first, second string) string {
	if first == "" {
		return second
	}
	return first + ". " + second
}

func (u *unit) markUnfinished() error {
	switch {
	case !u.owns():
		return nil
	case u.unfinished:
		return host.Save(u.place.unfinishedFile(), true)
	}
	return os.RemoveAll(u.place.unfinishedFile())
}

func (u *unit) endpoint() string {
	switch u.charm.Role {
	case catalog.Master:
		return catalog.Peers
	case catalog.Ceph:
		return catalog.CephClient
	}
	return catalog.KubeControl
}

func (u *unit) readRelations(ctx context.Context, _ *phase.Pass) error {
	options, err := u.juju.Options(ctx)
	if err != nil {
		return err
	}
	u.wanted = ledger.Configuration{App: u.juju.Unit.App(), Application: spec.Application{Role: u.charm.Role, Options: options}.WithDefaults()}
	asked := time.Now()
	if leads, err := u.juju.IsLeader(ctx); err != nil {
		return err
	} else if leads {
		u.leading = asked
	}
	ids, err := u.juju.Relations(ctx, u.endpoint())
	if err != nil || len(ids) == 0 {
		return err
	}
	u.home, u.masters = ids[0], u.juju.Unit.App()
	if u.isMaster() {
		u.control, err = u.juju.Relations(ctx, catalog.KubeControl)
	} else {
		u.masters, err = u.home.App(ctx)
	}
	if err == nil {
		// This comes before any write, so it is what Juju has committed.
		u.claim, err = claimKey.Get(ctx, u.home.OfApp(u.masters))
	}
	return err
}
