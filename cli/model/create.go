package model

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"coven/cli/artifacts"
	"coven/cli/bundle"
	"coven/cli/progress"
	"coven/cli/provider"
	"coven/shared/gossip"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/relation"
	"coven/shared/spec"
)

// buildBase gets what new machines are made from: the payload in dir, or else the pinned one that s needs.
func (m *Model) buildBase(ctx context.Context, dir string, s spec.Spec, progress progress.Reporter) (provider.Base, error) {
	return m.Machines.Provider.Build(ctx, func(ctx context.Context) (*payload.Payload, error) {
		return m.Artifacts.PayloadFor(ctx, dir, artifacts.VariantFor(s), progress)
	}, progress)
}

func (m *Model) create(ctx context.Context, d Deployment, progress progress.Reporter) error {
	asked := len(d.Bundle.Machines)
	d, seats, err := d.Seated()
	if err != nil {
		return err
	}
	if len(d.Bundle.Machines) < asked {
		progress.Note("There is no host left for the e2e unit, so it shares the first master's.")
	}
	if len(d.Bundle.Constraints) > 0 && (!m.Machines.Provider.Traits().KeepsConstraints || seats != nil) {
		progress.Note("WARNING constraints have no effect with provider " + m.Machines.Name() + ", which cannot choose the size of machines")
	}
	base, err := m.buildBase(ctx, d.Payload, d.Bundle.Spec, progress)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(m.dir, 0o700); err != nil {
		return fmt.Errorf("cannot make the folder of model %s: %w", m.Name, err)
	}
	unlock, err := m.lock(ctx, progress)
	if err != nil {
		return err
	}
	defer unlock()
	if host.Exists(m.path(stateFile)) {
		return fmt.Errorf("model %s %w: another command has just deployed it", m.Name, errTaken)
	}
	if err := m.checkUnused(); err != nil {
		return err
	}
	s, secrets := d.Bundle.Spec.Seal()
	s.Payload = base.Payload.ID
	e := enrolling{source: d.Source, arrivals: plan(d.Bundle), payload: base.Payload, spec: s, ceph: artifacts.NeedsCeph(s)}
	e.orders = ordersFor(d, seats, e.arrivals)
	if err := m.setUpMachines(ctx, d, e.orders, base, progress); err != nil {
		return err
	}
	enrolments, missed, err := e.run(ctx, m, progress)
	if left, _ := m.Machines.List(ctx); errors.Is(err, provider.ErrRefused) && len(left) == 0 {
		return errors.Join(err, m.destroy(ctx, false, progress))
	} else if err != nil {
		return err
	}
	m.state = state{Provider: m.Machines.Name(), Secrets: secrets, Payload: base.Payload.Dir, Arrivals: e.arrivals}
	if !slices.ContainsFunc(enrolments, func(e ledger.Enrolment) bool { return e.Unit.App() == s.MasterApp() }) {
		return fmt.Errorf("no master is in reach, so the other machines are only made ready\n%w", missed)
	}
	if err := m.found(s, enrolments, d.Bundle); err != nil {
		return err
	}
	if err := m.settleArrivals(ctx, progress); err != nil {
		return err
	}
	return partial(missed)
}

// ordersFor asks for a bundle's machines.
func ordersFor(d Deployment, seats []*provider.Host, arrivals []arrival) (orders []provider.Order) {
	for _, a := range arrivals {
		if id, _ := strconv.Atoi(a.Machine); a.Fresh {
			var seat *provider.Host
			if seats != nil {
				seat = seats[id]
			}
			orders = append(orders, newOrder(a, d.Source, seat, d.Bundle.Machines[id].Constraints))
		}
	}
	return orders
}

// setUpMachines removes what an earlier attempt left, and gets the provider ready. Without
// a state file no agent was installed, so no machine holds data.
func (m *Model) setUpMachines(ctx context.Context, d Deployment, orders []provider.Order, base provider.Base, progress progress.Reporter) error {
	if err := m.Machines.Reset(ctx, orders, progress); err != nil {
		return err
	}
	if err := m.Machines.Provider.SetUp(ctx, base, d.Bundle.Spec.Cluster()); err != nil {
		return err
	}
	return m.Machines.Provider.Configure(d.Source, d.Bundle.Constraints)
}

// found makes the model's keys and its first ledger.
func (m *Model) found(s spec.Spec, enrolments []ledger.Enrolment, b *bundle.Bundle) error {
	modelKey, operatorKey := ed25519.NewKeyFromSeed(random(ed25519.SeedSize)), ed25519.NewKeyFromSeed(random(ed25519.SeedSize))
	first, err := ledger.New(m.Name, s, ledger.KeyOf(operatorKey), enrolments, len(b.Machines))
	if err != nil {
		return err
	}
	key := spec.NewSecretKey(modelKey.Seed())
	first, m.state.SecretKey = ledger.WithKeyedSecrets(first, key), key
	first.FromBundle = b.Named
	signed, err := first.Sign(modelKey)
	if err != nil {
		return err
	}
	m.state.ModelKey, m.state.ModelSeed = ledger.KeyOf(modelKey), modelKey.Seed()
	m.state.OperatorSeed, m.state.GossipKey = operatorKey.Seed(), random(gossip.KeyBytes)
	if err := host.Save(m.path(viewFile), relation.Batch{Ledger: signed}); err != nil {
		return err
	}
	return errors.Join(m.save(), m.load())
}
