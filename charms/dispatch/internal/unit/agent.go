package unit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

// errorPatience is how long an agent may retry a step before a person is asked.
// A charm cannot set Juju's own state of error.
const errorPatience = time.Minute

// sight is what the unit's agent knows.
type sight struct {
	relation.View
	signed ledger.Signed
	alive  []ledger.Unit
	// secretKey is nil on any unit but a master that holds the cluster's keys.
	secretKey spec.SecretKey
}

// Apply names the proposal's secrets as the masters will, so that the same value is no change.
func (s sight) Apply(p ledger.Proposal) (ledger.Ledger, error) {
	return ledger.Apply(s.View.Ledger, ledger.KeySecrets(s.Ledger, p, s.secretKey))
}

func (s sight) lost(unit ledger.Unit) bool { return !slices.Contains(s.alive, unit) }

func (u *unit) look(ctx context.Context) (sight, error) {
	snapshot, err := u.client.View(ctx, u.agent)
	if err != nil {
		return sight{}, err
	}
	store, err := relation.NewStore(u.state.ModelKey, snapshot.Ledger)
	if err != nil {
		return sight{}, err
	}
	// A record that is ahead of its grant is of no use here.
	_ = store.Merge(snapshot.Batch)
	s := sight{View: store.View(), signed: snapshot.Ledger, alive: snapshot.Alive}
	if u.isMaster() {
		// A master that is still joining has no key, and proposes nothing yet.
		s.secretKey, _ = u.client.SecretKey(ctx, u.agent)
	}
	return s, nil
}

// consultAgent does a master's duties, and has the unit show the agent's status.
func (u *unit) consultAgent(ctx context.Context, p *phase.Pass) error {
	s, err := u.look(ctx)
	if err != nil {
		return u.agentAway(ctx)
	}
	own := s.Records[u.juju.Unit]
	for _, warning := range own.Health().Warnings() {
		p.Report(warning)
	}
	if err := u.juju.OpenPorts(ctx, u.charm.Exposed); err != nil {
		return err
	}
	if version := strings.TrimPrefix(own.Applied.Kubernetes, "v"); version != "" && !u.leading.IsZero() {
		if err := u.juju.SetVersion(ctx, version); err != nil {
			return err
		}
	}
	attached := u.weighResource(s)
	var duties error
	if u.isMaster() && u.home != "" {
		duties = u.serve(ctx, p, &s, attached)
		for _, warning := range s.Warnings() {
			p.Warn("%s", warning)
		}
	}
	duties = cmp.Or(duties, u.discardPayloads(p, s))
	status := u.statusOf(s, p)
	if duties != nil && status != nil {
		// The agent's trouble is the likely cause.
		u.unfinished, duties = true, nil
	}
	return gravest(u.checkPayload(ctx, p, s, attached), u.checkOptions(ctx, p, s), duties, status)
}

// gravest keeps a wait from hiding what needs a person.
func gravest(troubles ...error) error {
	if i := slices.IndexFunc(troubles, func(err error) bool { return err != nil && phase.StateOf(err) == relation.Blocked }); i >= 0 {
		return troubles[i]
	}
	return cmp.Or(troubles...)
}

// checkOptions has the status tell of options that Juju has and the spec does not.
func (u *unit) checkOptions(ctx context.Context, p *phase.Pass, s sight) error {
	// The masters' status names all that are held.
	if _, held := s.Held[u.wanted.App]; held && !u.isMaster() {
		p.Warn("new options wait for the %s action of %s", catalog.ActApply, s.Spec.MasterApp())
	}
	next, err := s.Apply(ledger.Proposal{Configure: &u.wanted})
	if err != nil {
		return phase.Blocked("%s", strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	if next.Version == s.Version || u.home == "" || !s.Founded() {
		return nil
	}
	// No event tells a worker that the cluster has taken its options.
	u.unfinished = true
	return cmp.Or(u.turnedDown(ctx, ticket(u.wanted)), phase.Waiting("waiting for the masters to commit the options"))
}

// turnedDown is refused, with a master's own refusals too.
func (u *unit) turnedDown(ctx context.Context, ticket string) error {
	if reason := u.refusals[ticket]; reason != "" {
		return phase.Blocked("%s", reason)
	}
	if u.home == "" {
		return nil
	}
	return u.refused(ctx, ticket)
}

func (u *unit) statusOf(s sight, p *phase.Pass) error {
	if g, _ := s.Grant(u.juju.Unit); !g.Alive() {
		u.unfinished = true
		return phase.Busy("leaving: %s", s.Departure(g.Unit, s.lost))
	}
	switch own := s.Records[u.juju.Unit].Status; {
	case own.State == relation.Active:
		p.Message = own.Message
		return nil
	case own.State == relation.Waiting:
		return phase.Waiting("%s", own.Message)
	case own.State == relation.Blocked:
		return phase.Blocked("%s", own.Message)
	case own.State == relation.Error && time.Since(own.Since) > errorPatience:
		return phase.Blocked("%s keeps failing: %s", own.Phase, own.Message)
	case own.State == relation.Error:
		return errors.New(own.Message)
	default:
		return phase.Busy("%s", own.Message)
	}
}

// agentAway leaves an agent that is stopped alone: that is how an operator gets
// to work on a machine undisturbed.
func (u *unit) agentAway(ctx context.Context) error {
	u.unfinished = true
	service := u.charm.Role.Service()
	state, err := u.systemd.State(ctx, service)
	switch {
	case err != nil:
		return err
	case state.Active == "inactive":
		return phase.Blocked("the agent is stopped; run: juju exec --unit %s -- systemctl start %s", u.juju.Unit, service)
	case state.Sub == "start":
		return phase.Busy("the agent is starting")
	}
	return phase.Blocked("the agent does not answer: %s", host.LastWords(ctx, service))
}

// act passes an action through. It exits with a failure as well as marking one,
// because only that fails "juju run" in a script.
func (u *unit) act(ctx context.Context) error {
	outcome, err := u.runAction(ctx)
	if err == nil && outcome.Failure != "" {
		err = errors.New(outcome.Failure)
	}
	if err = errors.Join(err, u.juju.SetResults(ctx, outcome.Results)); err != nil {
		return errors.Join(err, u.juju.Fail(ctx, err.Error()))
	}
	return nil
}

func (u *unit) runAction(ctx context.Context) (api.Outcome, error) {
	if u.restoresAnew() {
		return u.restoreAnew(ctx)
	}
	args, err := u.juju.Args(ctx)
	if err != nil {
		return api.Outcome{}, err
	}
	if u.juju.Action == catalog.ActTest {
		declared, _ := u.charm.Action(catalog.ActTest)
		if args, err = declared.Complete(args); err == nil && args.Suite() != catalog.BuiltIn {
			err = u.unpackSuite(ctx)
		}
		if err != nil {
			return api.Outcome{}, err
		}
	}
	switch {
	case !u.installed() && args[catalog.ParamKubeconfig] != "":
		return u.testAlone(ctx, args)
	case !u.installed():
		return api.Outcome{}, fmt.Errorf("%s is not in a cluster; see why with: juju status", u.juju.Unit)
	}
	return u.client.Action(ctx, u.agent, u.juju.Action, args, func(e api.Event) { u.juju.Progress(ctx, e.Log) })
}
