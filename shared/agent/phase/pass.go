package phase

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"time"

	"coven/shared/relation"
	"coven/shared/spec"
)

// Pass is one run through a list of phases, over one reading of the inputs.
type Pass struct {
	View relation.View
	Self relation.Grant
	// Spec is what the machine's files are rendered from, and Cluster is read from
	// it. While a node waits for its turn it is older than the view's.
	Spec    spec.Spec
	Cluster spec.Cluster
	Setup   relation.Setup
	// Secrets are values that the unit does not hold, for a dry run that needs them.
	Secrets spec.Secrets
	// Record is what the unit will publish. It starts as what it last did.
	Record relation.Record
	// Message is the status message, should every phase pass.
	Message string
	// DryRun makes Change say what it would do, and not do it.
	DryRun bool
	// Planning is set in a dry run that is a plan, and Trial while the node tries a setup in its turn.
	Planning, Trial bool
	// ByHand is set when an operator runs phases, and not the daemon.
	ByHand bool
	// Announce is told of each change before it is made.
	Announce func(phase, what string)
	// Finished is told how each phase ended. It may be nil.
	Finished func(phase string, took time.Duration, err error)
	// Effects grows with each change.
	Effects Effects
	// Stopped is the status of the step that ended the pass early, if one did.
	Stopped relation.Status
	// Certificates are those that a renewal of the setup would replace.
	Certificates []*x509.Certificate
	// Staged is the ID of the view's payload, once the machine is ready to run it.
	Staged string

	phase string
	// pretended holds the files that a dry run has not written.
	pretended map[string][]byte
}

// Follow has the pass render a spec and a setup.
func (p *Pass) Follow(s spec.Spec, setup relation.Setup) {
	p.Spec, p.Cluster, p.Setup = s, s.Cluster(), setup
}

// Series names the certificates that the pass is to install.
func (p *Pass) Series() string {
	return fmt.Sprintf("%d/%s", p.Setup.Renewal, p.Spec.CertificateLife())
}

// Run runs steps in order, up to the first that does not pass and is not Aside.
// The status is that of the first that did not pass.
func (p *Pass) Run(ctx context.Context, steps []Phase) relation.Status {
	var first relation.Status
	for _, step := range steps {
		p.phase = step.Name
		start := time.Now()
		err := step.Run(ctx, p)
		if p.Finished != nil {
			p.Finished(step.Name, time.Since(start), err)
		}
		if err == nil {
			continue
		}
		status := relation.Status{State: StateOf(err), Phase: step.Name, Message: err.Error()}
		if first = cmp.Or(first, status); !step.Aside {
			p.Stopped = status
			break
		}
	}
	return cmp.Or(first, relation.Status{State: relation.Active, Message: p.Message})
}

// Say puts a clause at the start of the status message.
func (p *Pass) Say(clause string) {
	if p.Message != "" && clause != "" {
		clause += "; "
	}
	p.Message = clause + p.Message
}

// Warn adds a line to what status shows for the unit.
func (p *Pass) Warn(format string, args ...any) {
	p.Record.Warnings = append(p.Record.Warnings, fmt.Sprintf(format, args...))
}

type halt struct {
	state   relation.State
	message string
}

func (h *halt) Error() string { return h.message }

// Waiting ends a pass for lack of something that comes by itself.
func Waiting(format string, args ...any) error {
	return &halt{relation.Waiting, strings.TrimSpace(fmt.Sprintf(format, args...))}
}

// Busy ends a pass while work that was started goes on.
func Busy(format string, args ...any) error {
	return &halt{relation.Maintenance, fmt.Sprintf(format, args...)}
}

// Blocked ends a pass on a fault that needs a person. Name the cause and the fix.
func Blocked(format string, args ...any) error {
	return &halt{relation.Blocked, fmt.Sprintf(format, args...)}
}

// StateOf is the state that a phase's result puts its unit in.
func StateOf(err error) relation.State {
	if h, ok := errors.AsType[*halt](err); ok {
		return h.state
	}
	if err != nil {
		return relation.Error
	}
	return relation.Active
}
