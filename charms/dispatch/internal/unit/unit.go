// Package unit is a Juju unit of one of Coven's charms. Every hook does the
// same: it reads all that Juju and the agent say, and does what is left to do.
// unit.reconcile lists those steps.
package unit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/relation"
)

// unit wires the components for one run of a hook or an action.
type unit struct {
	juju     *hook.Context
	charm    catalog.Charm
	machine  *machine
	agent    agentClient
	payloads payloads
	rerun    *rerun
}

// Dispatch runs a hook or an action.
func Dispatch(ctx context.Context, juju *hook.Context) error {
	charm, err := readCharm(juju.CharmDir)
	if err != nil {
		return err
	}
	m, err := openMachine(juju, charm.Role)
	if err != nil {
		return err
	}
	again := &rerun{machine: m}
	u := unit{juju, charm, m, newAgentClient(m), payloads{juju, m, again}, again}
	switch {
	case juju.Action != "":
		return actions{juju, charm, m, u.agent, again}.run(ctx)
	case juju.Hook == "stop":
		return removal{juju, m, u.agent}.stop(ctx)
	case juju.Hook == "remove":
		// The unit still has its folder only if the operator skipped a stop hook that
		// failed. The agent then stays, and cleans the machine once the masters remove it.
		return m.release(ctx)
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

// reconcile reports trouble in the status. It does not fail the hook, because
// Juju would then hold back the very hooks that bring the fix.
func (u unit) reconcile(ctx context.Context) error {
	goal, err := u.juju.Goal(ctx)
	if err != nil {
		return err
	}
	// A unit that is being removed sees every relation break, and must not tell the cluster so.
	if !goal.Own[u.juju.Unit] || u.juju.Departing == u.juju.Unit {
		return removal{u.juju, u.machine, u.agent}.noteDependents(goal)
	}
	pass := &phase.Pass{
		Announce: func(_, what string) { u.juju.Log(ctx, what) },
		Finished: func(_ string, _ time.Duration, err error) {
			if phase.StateOf(err) == relation.Error {
				u.rerun.request()
			}
		},
	}
	var opts options
	var rel relations
	status := pass.Run(ctx, []phase.Phase{
		{Name: "machine", NonBlocking: true, Run: programs{u.juju, u.machine, u.agent}.install},
		{Name: "payload", NonBlocking: true, Run: u.payloads.unpack},
		{Name: "relations", Run: func(ctx context.Context, _ *phase.Pass) (err error) {
			if opts, err = readOptions(ctx, u.juju, u.charm); err == nil {
				rel, err = readRelations(ctx, u.juju, u.charm.Role)
			}
			return err
		}},
		{Name: "secrets", NonBlocking: true, Run: func(ctx context.Context, _ *phase.Pass) error {
			return opts.readSecrets(ctx, u.juju, u.rerun)
		}},
		{Name: "manifests", NonBlocking: true, Run: func(ctx context.Context, _ *phase.Pass) error {
			return manifestSets{u.juju, u.machine, u.rerun}.read(ctx, rel, &opts)
		}},
		{Name: "ceph", NonBlocking: true, Run: func(ctx context.Context, _ *phase.Pass) error {
			return cephClient{u.juju, u.machine, u.agent, u.rerun}.read(ctx, goal, &rel, &opts)
		}},
		{Name: "options", NonBlocking: true, Run: func(ctx context.Context, _ *phase.Pass) error {
			return opts.publish(ctx, u.juju, rel)
		}},
		{Name: "join", Run: func(ctx context.Context, p *phase.Pass) error {
			return joiner{u.juju, u.machine, rel, u.rerun}.join(ctx, p, goal, opts)
		}},
		{Name: "agent", Run: func(ctx context.Context, p *phase.Pass) error { return u.followAgent(ctx, p, rel, opts) }},
	})
	if status.State == relation.Error {
		status.State, status.Message = relation.Maintenance, "retrying: "+status.Message
	}
	for _, warning := range pass.Record.Conditions.Warnings() {
		if status.Message != "" {
			status.Message += ". "
		}
		status.Message += warning.Error()
	}
	return errors.Join(u.juju.SetStatus(ctx, status.State, status.Message), u.rerun.save())
}

// followAgent has a master propose what Juju asks for, and returns the unit's status.
func (u unit) followAgent(ctx context.Context, p *phase.Pass, rel relations, opts options) error {
	s, err := u.agent.snapshot(ctx)
	if err != nil {
		u.rerun.request()
		return u.machine.whyAgentIsSilent(ctx)
	}
	own := s.view.Records[u.juju.Unit]
	for _, warning := range own.Health().Warnings() {
		p.Report(warning)
	}
	if err := u.juju.OpenPorts(ctx, exposedPorts(u.charm, s.view.Spec)); err != nil {
		return err
	}
	if version := strings.TrimPrefix(own.Applied.Kubernetes, "v"); version != "" && rel.leads() {
		if err := u.juju.SetVersion(ctx, version); err != nil {
			return err
		}
	}
	attached := u.payloads.attached(s)
	proposals := &proposer{juju: u.juju, agent: u.agent, payloads: u.payloads, options: opts, rerun: u.rerun}
	var failure error
	if u.machine.isMaster() && rel.home != "" {
		failure = proposals.run(ctx, p, &s, rel, attached)
		for _, warning := range s.view.Warnings() {
			p.Warn("%s", warning)
		}
	}
	failure = cmp.Or(failure, u.payloads.discard(p, s))
	report := statusReport{unit: u.juju.Unit, master: u.machine.isMaster(), relations: rel, refusals: proposals.refusals, rerun: u.rerun}
	status := report.ofAgent(p, s)
	if failure != nil && status != nil {
		// The agent's trouble is the likely cause, so show that and try again.
		u.rerun.request()
		failure = nil
	}
	return blockedFirst(report.ofPayload(ctx, p, s, attached), report.ofOptions(ctx, p, s, opts.wanted), failure, status)
}
