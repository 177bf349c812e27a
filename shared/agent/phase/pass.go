package phase

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

// Pass is one run through a list of phases, over one reading of the inputs.
type Pass struct {
	View relation.View
	Self ledger.Grant
	// Spec is what the machine's files are rendered from, and Cluster is read from
	// it. While a node waits for its turn it is older than the view's.
	Spec    spec.Spec
	Cluster spec.Cluster
	Setup   ledger.Setup
	// Secrets are values that the unit's vault lacks, for a dry run that needs them.
	Secrets spec.Secrets
	// Record is what the unit will publish. It starts as the last published record.
	Record relation.Record
	// Message is the status message, should every phase pass.
	Message string
	// DryRun makes Change say what it would do, and not do it.
	DryRun bool
	// Planning is set in a dry run that is a plan, and Trial while the node tries a setup in its turn.
	Planning, Trial bool
	// Committing is set in a plan whose spec is about to be committed.
	Committing bool
	// ByHand is set when an operator runs phases, and not the daemon.
	ByHand bool
	// Announce is told of each change before it is made.
	Announce func(phase, what string)
	// Finished is told how each phase ended. It may be nil.
	Finished func(phase string, took time.Duration, err error)
	// Redact removes secrets from a condition's text. It may be nil.
	Redact func(string) string
	// Effects grows with each change.
	Effects Effects
	// Stopped is the status of the step that ended the pass early, if one did.
	Stopped relation.Status
	// Certificates are those that a renewal of the setup would replace.
	Certificates []*x509.Certificate
	// Staged is the ID of the view's payload, once the machine is ready to run it.
	Staged string
	// Results are what earlier phases found out for later ones.
	Results Results

	phase     string
	stoppedBy health.Code
	// dryRunFiles holds the files that a dry run has not written.
	dryRunFiles map[string][]byte
}

// Results are the values that a phase hands to later phases of the same pass.
type Results struct {
	// APIServerFirst is set while the founder starts the cluster's first API server. Only the
	// images that it needs were imported, so later phases must start nothing that needs another.
	APIServerFirst bool
	// ReplacingEtcd is set from the stop of this master's API server until its new etcd runs.
	ReplacingEtcd bool
	// ControlPlaneRuns is set if this master's static pods are healthy on the pass's setup.
	ControlPlaneRuns bool
	// AwaitsCloud is set while the Node waits for a cloud controller to initialize it.
	AwaitsCloud bool
	// ServicesWork is set if kube-proxy and DNS serve this node.
	ServicesWork bool
}

// Follow has the pass render a spec and a setup.
func (p *Pass) Follow(s spec.Spec, setup ledger.Setup) {
	p.Spec, p.Cluster, p.Setup = s, s.Cluster(), setup
}

// FollowNewest has the pass render the view's spec and keys.
func (p *Pass) FollowNewest() {
	setup := ledger.SetupOf(p.View.Spec)
	setup.Keys = p.View.Keys.Now.Step
	p.Follow(p.View.Spec, setup)
}

// Keys returns the state of the cluster's keys that the pass renders.
func (p *Pass) Keys() ledger.KeyState { return p.View.Keys.At(p.Setup.Keys) }

// Series identifies the generation of certificates that the pass is to install. It changes
// with each renewal, and with the option that sets their life.
func (p *Pass) Series() string {
	return fmt.Sprintf("%d/%s", p.Setup.Renewal, p.Spec.CertificateLife())
}

// Run runs steps in order. One that does not pass and is not NonBlocking stops the
// pass, and only the steps marked Always run after it.
func (p *Pass) Run(ctx context.Context, steps []Phase) relation.Status {
	for _, step := range steps {
		if p.Stopped.State != "" && !step.Always {
			continue
		}
		p.phase = step.Name
		start := time.Now()
		err := step.Run(ctx, p)
		if p.Finished != nil {
			p.Finished(step.Name, time.Since(start), err)
		}
		if err == nil {
			continue
		}
		p.Report(health.Of(err))
		if c := p.Record.Conditions[len(p.Record.Conditions)-1]; c.IsFault() && !step.NonBlocking && p.Stopped.State == "" {
			p.Stopped, p.stoppedBy = relation.Status{State: relation.State(c.Severity), Phase: c.Phase, Message: c.Error()}, c.Code
		}
	}
	return p.Status()
}

// Status sums up the conditions that the pass has found.
func (p *Pass) Status() relation.Status { return relation.StatusOf(p.Record.Conditions, p.Message) }

// Report adds a condition, and lets the pass go on. One with no code takes the
// name of its phase. One that is found after the pass was stopped counts as a consequence of that.
func (p *Pass) Report(c health.Condition) {
	c.Phase = cmp.Or(c.Phase, p.phase)
	c.Code = cmp.Or(c.Code, health.Code(c.Phase))
	if p.stoppedBy != "" && p.stoppedBy != c.Code && c.IsFault() {
		c.ExplainedBy = append(slices.Clip(c.ExplainedBy), p.stoppedBy)
	}
	c.Cause, c.Fix = p.Redacted(c.Cause), p.Redacted(c.Fix)
	p.Record.Conditions = append(p.Record.Conditions, c)
}

// Redacted removes the secrets from text that is to be published.
func (p *Pass) Redacted(text string) string {
	if p.Redact == nil {
		return text
	}
	return p.Redact(text)
}

// PrependMessage puts a clause at the start of the status message.
func (p *Pass) PrependMessage(clause string) {
	if p.Message != "" && clause != "" {
		clause += "; "
	}
	p.Message = clause + p.Message
}

// Warn reports a warning that needs no code but its phase's name.
func (p *Pass) Warn(format string, args ...any) { p.Report(health.Warning("", format, args...)) }

// Waiting ends a phase for lack of something that comes by itself. Like Busy and
// Blocked, it makes a condition whose code is the phase's name.
func Waiting(format string, args ...any) error {
	return health.Waiting("", "%s", strings.TrimSpace(fmt.Sprintf(format, args...)))
}

// Busy ends a phase while work that was started goes on.
func Busy(format string, args ...any) error { return health.Busy("", format, args...) }

// Blocked ends a phase on a fault that needs a person. Name the cause and the fix.
func Blocked(format string, args ...any) error { return health.Blocked("", format, args...) }

// StateOf is the state that a phase's result puts its unit in.
func StateOf(err error) relation.State {
	if err == nil {
		return relation.Active
	}
	return relation.StatusOf(health.List{health.Of(err)}, "").State
}
