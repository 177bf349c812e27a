// Package deploy makes a model from a bundle, brings an existing one up to a bundle, and destroys one.
package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"

	"coven/cli/artifacts"
	"coven/cli/bundle"
	"coven/cli/enrol"
	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/proposal"
	"coven/cli/provider"
	"coven/shared/agent/api"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/payload/build"
	"coven/shared/relation"
	"coven/shared/spec"
)

var errExists = errors.New("exists")

// Deployment is a bundle to make a model of.
type Deployment struct {
	Model  string
	Bundle *bundle.Bundle
	// Payload is a payload's folder, or empty for that of this Coven's pins.
	Payload string
	// Report takes what the check of the host finds.
	Report io.Writer
	// Approve is asked before the spec of a model that exists is changed.
	Approve func(*model.Model, api.LossQuery) error
	provider.Source
}

// Units names the units that each machine gets, by the machine's number.
func (d Deployment) Units() [][]string {
	units := make([][]string, 0, len(d.Bundle.Machines))
	for _, a := range plan(d.Bundle) {
		if a.Fresh {
			units = append(units, nil)
		}
		units[len(units)-1] = append(units[len(units)-1], string(a.Unit))
	}
	return units
}

// Run makes a bundle's machines and installs their agents, which then build the cluster.
// Running it again finishes a deploy that was cut short. The model is also returned
// with an enrol.PartialError.
func Run(ctx context.Context, h model.Home, d Deployment, progress progress.Reporter) (*model.Model, error) {
	m, err := h.At(d.Model)
	if err != nil {
		return nil, err
	}
	for _, app := range d.Bundle.Spec.Applications {
		if _, err := h.Artifacts.Agent(app.Role); err != nil {
			return nil, err
		}
	}
	if err := h.Artifacts.CheckDriver(d.Bundle.Spec); err != nil {
		return nil, err
	}
	if err := m.Load(); err == nil {
		return m, redeploy(ctx, m, d, progress)
	} else if !errors.Is(err, model.ErrNoCluster) {
		return nil, err
	}
	if err := cmp.Or(d.Bundle.CheckDigests(spec.Spec{}), d.Bundle.Spec.CheckMaxPods(spec.Spec{}), m.Machines.Choose(d.Source)); err != nil {
		return nil, err
	}
	if err := m.Machines.Provider.CheckHost(ctx, d.Report); err != nil {
		return nil, err
	}
	err = m.Machines.Enter(ctx, func() error { return create(ctx, m, d, progress) })
	if _, partial := errors.AsType[enrol.PartialError](err); err == nil || partial {
		return m, err
	}
	if host.Exists(m.Dir) && !errors.Is(err, errExists) {
		err = fmt.Errorf("%w\nDeploy again to go on, or run \"coven destroy-model %s\" to remove what was made", err, m.Name)
	}
	return nil, err
}

// Kubernetes returns the version that a deployment runs, without building a payload.
// It refuses a given payload that the bundle cannot run on.
func Kubernetes(h model.Home, d Deployment) (string, error) {
	if d.Payload != "" {
		p, err := payload.Open(d.Payload)
		if err != nil {
			return "", err
		}
		// A model that exists keeps the options that the bundle does not name, so its masters check.
		if m, err := h.Open(d.Model); err == nil && m.Ledger().Spec.Payload == p.ID {
			return p.Kubernetes, nil
		}
		return p.Kubernetes, artifacts.CheckParts(p, d.Bundle.Spec)
	}
	// A model keeps the payload that it was made with.
	if m, err := h.Open(d.Model); err == nil {
		if p, err := payload.Open(m.State.Payload); err == nil {
			return p.Kubernetes, nil
		}
	}
	return build.Versions()[0], nil
}

// Rehearse reports whether the model exists, and what Run would change in it.
// It writes nothing, and needs no root, payload or agents.
func Rehearse(ctx context.Context, h model.Home, d Deployment, progress progress.Reporter) (exists bool, preview proposal.Preview, err error) {
	m, err := h.At(d.Model)
	if err != nil {
		return false, preview, err
	}
	if err := m.Load(); errors.Is(err, model.ErrNoCluster) {
		return false, preview, cmp.Or(checkUnused(m), d.Bundle.CheckDigests(spec.Spec{}), d.Bundle.Spec.CheckMaxPods(spec.Spec{}), m.Machines.Choose(d.Source))
	} else if err != nil {
		return false, preview, err
	}
	if err := m.Machines.CheckSource(d.Source); err != nil {
		return true, preview, err
	}
	// This does not call Observe, which would write to the folder and the balancer.
	_, err = api.AskMasters(m.Store.View(), func(master api.Peer) (ledger.Signed, error) {
		ctx, cancel := context.WithTimeout(ctx, m.Machines.Provider.Traits().CallTimeout)
		defer cancel()
		signed, err := m.Client.Ledger(ctx, master)
		if err != nil {
			return signed, err
		}
		return signed, m.Store.MergeLedger(signed)
	})
	if ctx.Err() != nil {
		return true, preview, ctx.Err()
	}
	answers, l, key := err == nil, m.Ledger(), m.State.SecretKey
	if answers {
		l, key = ledgerWithSources(ctx, m), secretKey(ctx, m)
	} else {
		progress.Note("WARNING no master of model " + m.Name + " answers, so this compares the bundle with the model as it was last seen")
	}
	diff, err := differ(l, keepOwnPool(d, l, m.Machines), key)
	if err == nil && answers {
		if preview, err = proposal.Rehearse(ctx, m, diff.proposal); err != nil && !api.IsFinal(err) && ctx.Err() == nil {
			progress.Note("WARNING " + err.Error())
			err = nil
		}
	}
	preview.Steps, preview.Kept = append([]string{}, diff.lines...), diff.kept
	return true, preview, err
}

// checkUnused refuses a folder that has no state file, but has had a cluster.
func checkUnused(m *model.Model) error {
	if host.Exists(m.Path(model.JournalFile)) {
		return fmt.Errorf("model %s %w, and is being restored; run the same \"coven restore\" again", m.Name, errExists)
	}
	// Only the agents' gossip puts records in the view.
	if view, _ := host.Load[relation.Batch](m.Path(model.ViewFile)); len(view.Records) > 0 {
		return fmt.Errorf("model %s %w, but %s is missing; put it back, see \"coven takeover\", or run \"coven destroy-model %[1]s\"", m.Name, errExists, m.Path(model.StateFile))
	}
	return nil
}

// plan numbers a bundle's machines and units.
func plan(b *bundle.Bundle) (arrivals []model.Arrival) {
	next := map[string]int{}
	for id, machine := range b.Machines {
		for i, app := range machine.Units {
			arrivals = append(arrivals, model.Arrival{
				Unit: ledger.NewUnit(app, next[app]), Role: b.Spec.Applications[app].Role, Machine: strconv.Itoa(id), Fresh: i == 0,
			})
			next[app]++
		}
	}
	return arrivals
}
