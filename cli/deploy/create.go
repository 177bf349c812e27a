package deploy

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"coven/cli/artifacts"
	"coven/cli/bundle"
	"coven/cli/enrol"
	"coven/cli/model"
	"coven/cli/pending"
	"coven/cli/progress"
	"coven/cli/provider"
	"coven/shared/catalog"
	"coven/shared/gossip"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/pki"
	"coven/shared/spec"
	"coven/templates/metallb"
)

func create(ctx context.Context, m *model.Model, d Deployment, progress progress.Reporter) error {
	asked := len(d.Bundle.Machines)
	d, assigned, err := d.FitToHosts()
	if err != nil {
		return err
	}
	if len(d.Bundle.Machines) < asked {
		progress.Note("There is no host left for the e2e unit, so it shares the first master's.")
	}
	if len(d.Bundle.Constraints) > 0 && (!m.Machines.Provider.Traits().KeepsConstraints || assigned != nil) {
		progress.Note("WARNING constraints have no effect with provider " + m.Machines.Name() + ", which cannot choose the size of machines")
	}
	base, err := enrol.BuildBase(ctx, m, d.Payload, progress)
	if err != nil {
		return err
	}
	unlock, err := m.CreateLocked(ctx, progress)
	if err != nil {
		return err
	}
	defer unlock()
	if host.Exists(m.Path(model.StateFile)) {
		return fmt.Errorf("model %s %w: another command has just deployed it", m.Name, errExists)
	}
	if err := checkUnused(m); err != nil {
		return err
	}
	s, secrets := d.Bundle.Spec.Seal()
	s.Payload = base.Payload.ID
	e := enrol.Job{Source: d.Source, Arrivals: plan(d.Bundle), Payload: base.Payload, Spec: s, Ceph: artifacts.NeedsCeph(s)}
	e.Orders = ordersFor(d, assigned, e.Arrivals)
	if err := setUpMachines(ctx, m, d, e.Orders, base, progress); err != nil {
		return err
	}
	if base.Payload.Serves(metallb.Addon) {
		s = withOwnPool(s, d.Bundle.Named, m.Machines.OwnPool())
		e.Spec = s
	}
	enrolments, missed, err := e.Run(ctx, m, progress)
	if left, _ := m.Machines.List(ctx); errors.Is(err, provider.ErrRefused) && len(left) == 0 {
		return errors.Join(err, destroy(ctx, m, false, progress))
	} else if err != nil {
		return err
	}
	m.State = model.State{Provider: m.Machines.Name(), Secrets: secrets, Payload: base.Payload.Dir, Arrivals: e.Arrivals}
	if !slices.ContainsFunc(enrolments, func(e ledger.Enrolment) bool { return e.Unit.App() == s.MasterApp() }) {
		return fmt.Errorf("no master is in reach, so the other machines are only made ready\n%w", missed)
	}
	if err := found(m, s, enrolments, d.Bundle); err != nil {
		return err
	}
	if err := pending.Arrivals(ctx, m, progress); err != nil {
		return err
	}
	return enrol.Partial(missed)
}

// ordersFor asks for a bundle's machines.
func ordersFor(d Deployment, assigned []*provider.Host, arrivals []model.Arrival) (orders []provider.Order) {
	for _, a := range arrivals {
		if id, _ := strconv.Atoi(a.Machine); a.Fresh {
			var h *provider.Host
			if assigned != nil {
				h = assigned[id]
			}
			orders = append(orders, enrol.NewOrder(a, d.Source, h, d.Bundle.Machines[id].Constraints))
		}
	}
	return orders
}

// setUpMachines removes what an earlier attempt left, and gets the provider ready. Without
// a state file no agent was installed, so no machine holds data.
func setUpMachines(ctx context.Context, m *model.Model, d Deployment, orders []provider.Order, base provider.Base, progress progress.Reporter) error {
	if err := m.Machines.Reset(ctx, orders, progress); err != nil {
		return err
	}
	if err := m.Machines.Provider.SetUp(ctx, base, d.Bundle.Spec.Cluster()); err != nil {
		return err
	}
	return m.Machines.Provider.Configure(d.Source, d.Bundle.Constraints)
}

// found makes the model's keys and its first ledger.
func found(m *model.Model, s spec.Spec, enrolments []ledger.Enrolment, b *bundle.Bundle) error {
	modelKey, operatorKey := ed25519.NewKeyFromSeed(pki.RandomBytes(ed25519.SeedSize)), ed25519.NewKeyFromSeed(pki.RandomBytes(ed25519.SeedSize))
	first, err := ledger.New(m.Name, s, ledger.KeyOf(operatorKey), enrolments, len(b.Machines))
	if err == nil {
		name := model.OperatorName()
		first, err = ledger.WithFirstOperator(first, name, ledger.Stamp{By: name, Time: time.Now().UTC().Truncate(time.Second)})
	}
	if err != nil {
		return err
	}
	key := spec.NewSecretKey(modelKey.Seed())
	first, m.State.SecretKey = ledger.WithKeyedSecrets(first, key), key
	first.FromBundle = b.Named
	signed, err := first.Sign(modelKey)
	if err != nil {
		return err
	}
	m.State.ModelKey, m.State.ModelSeed = ledger.KeyOf(modelKey), modelKey.Seed()
	m.State.OperatorSeed, m.State.GossipKey = operatorKey.Seed(), pki.RandomBytes(gossip.KeyBytes)
	return m.Init(m.State, signed)
}

// FitToHosts returns the bundle as it fits on the hosts, and each machine's host.
// An e2e unit that is left without one shares the first master's.
func (d Deployment) FitToHosts() (Deployment, []*provider.Host, error) {
	if d.Hosts == nil {
		return d, nil, nil
	}
	if err := enrol.CheckApps(d.Hosts, d.Bundle.Spec); err != nil {
		return d, nil, err
	}
	b := *d.Bundle
	isE2E := func(app string) bool { return b.Spec.Applications[app].Role == catalog.E2E }
	assigned := enrol.AssignHosts(firstApps(b.Machines), d.Hosts)
	at := slices.IndexFunc(b.Machines, func(m bundle.Machine) bool { return len(m.Units) == 1 && isE2E(m.Units[0]) })
	if slices.Contains(assigned, nil) && at > 0 && !slices.ContainsFunc(b.Machines[0].Units, isE2E) &&
		!slices.ContainsFunc(d.Hosts, func(h provider.Host) bool { return isE2E(h.App) }) {
		b.Machines = slices.Clone(b.Machines)
		b.Machines[0].Units = slices.Concat(b.Machines[0].Units, b.Machines[at].Units)
		b.Machines = slices.Delete(b.Machines, at, at+1)
		assigned = enrol.AssignHosts(firstApps(b.Machines), d.Hosts)
	}
	d.Bundle = &b
	return d, assigned, enrol.TooFewHosts(firstApps(b.Machines), assigned)
}

func firstApps(machines []bundle.Machine) (apps []string) {
	for _, machine := range machines {
		apps = append(apps, machine.Units[0])
	}
	return apps
}

func reassignHosts(d Deployment, apps []string, free []provider.Host) []*provider.Host {
	hinted := slices.Clone(free)
	// Each host is first tried for the application that it would get in a new model.
	fitted, first, _ := d.FitToHosts()
	for i, h := range first {
		if h == nil {
			continue
		}
		if at := slices.Index(hinted, *h); at >= 0 && slices.Contains(apps, fitted.Bundle.Machines[i].Units[0]) {
			hinted[at].App = fitted.Bundle.Machines[i].Units[0]
		}
	}
	if assigned := enrol.AssignHosts(apps, hinted); !slices.Contains(assigned, nil) {
		return assigned
	}
	return enrol.AssignHosts(apps, free)
}
