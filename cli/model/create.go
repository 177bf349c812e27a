package model

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strconv"

	"coven/cli/bundle"
	"coven/cli/provider/local"
	"coven/cli/provider/remote"
	"coven/shared/catalog"
	"coven/shared/gossip"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/relation"
	"coven/shared/spec"
)

// parts are what new machines are made of. Only local ones have an image.
type parts struct {
	payload *payload.Payload
	image   string
}

func (m *Model) checkHost(ctx context.Context, report io.Writer) error {
	if !m.isLocal() {
		return nil
	}
	return local.CheckHost(ctx, m.home.Cache, m.home.Dir, report)
}

func (m *Model) parts(ctx context.Context, dir string, s spec.Spec, progress Progress) (p parts, err error) {
	if m.isLocal() {
		p.payload, p.image, err = m.home.Parts(ctx, dir, variantFor(s), progress)
	} else {
		p.payload, err = m.home.PayloadFor(ctx, dir, variantFor(s), progress)
	}
	return p, err
}

func (m *Model) prepareLocal(ctx context.Context, p parts, c spec.Cluster) error {
	return m.Machines.Local.Prepare(ctx, local.Setup{Image: p.image, Runc: p.payload.Path("bin/runc"), Avoid: []netip.Prefix{c.PodRange, c.ServiceRange}})
}

func (m *Model) create(ctx context.Context, d Deployment, progress Progress) error {
	asked := len(d.Bundle.Machines)
	d, seats, err := d.Seated()
	if err != nil {
		return err
	}
	if len(d.Bundle.Machines) < asked {
		progress.Note("There is no host left for the e2e unit, so it shares the first master's.")
	}
	if len(d.Bundle.Constraints) > 0 && (m.isLocal() || seats != nil) {
		progress.Note("WARNING constraints have no effect with provider " + m.Provider() + ", which cannot choose the size of machines")
	}
	p, err := m.parts(ctx, d.Payload, d.Bundle.Spec, progress)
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
	s.Payload = p.payload.ID
	e := enrolling{Model: m, arrivals: plan(d.Bundle), payload: p.payload, spec: s, ceph: needsCeph(s), progress: progress}
	e.orders = m.ordersFor(d, seats, e.arrivals)
	if err := m.makeWay(ctx, d, e.orders, p, progress); err != nil {
		return err
	}
	enrolments, err := e.run(ctx)
	if left, _ := m.Machines.Machines(ctx); errors.Is(err, errRefused) && len(left) == 0 {
		return errors.Join(err, m.destroy(ctx, false, progress))
	} else if err != nil {
		return err
	}
	m.state = state{Provider: m.Provider(), Secrets: secrets, Payload: p.payload.Dir, Arrivals: e.arrivals}
	if !slices.ContainsFunc(e.arrivals, func(a arrival) bool { return a.Role == catalog.Master && !e.isMissed(a) }) {
		return fmt.Errorf("no master is in reach, so the other machines are only made ready\n%w", errors.Join(e.misses()...))
	}
	if err := m.found(s, enrolments, d.Bundle); err != nil {
		return err
	}
	if err := m.settleArrivals(ctx, progress); err != nil {
		return err
	}
	return e.partial()
}

// ordersFor asks for a bundle's machines, unless they are local ones.
func (m *Model) ordersFor(d Deployment, seats []*remote.Host, arrivals []arrival) orders {
	all := orders{}
	for _, a := range arrivals {
		if id, _ := strconv.Atoi(a.Machine); a.Fresh && !m.isLocal() {
			var seat *remote.Host
			if seats != nil {
				seat = seats[id]
			}
			all[a.Machine] = d.order(a, seat, m.Provider(), d.Bundle.Machines[id].Constraints)
		}
	}
	return all
}

// makeWay removes what an earlier attempt left, but for the remote machines that
// are wanted again. Without a state file no agent was installed, so none holds data.
func (m *Model) makeWay(ctx context.Context, d Deployment, wanted orders, p parts, progress Progress) error {
	if err := errors.Join(m.Machines.Local.Destroy(ctx), m.Machines.Remote.Keep(ctx, wanted, progress.Note)); err != nil {
		return err
	}
	if m.isLocal() {
		return m.prepareLocal(ctx, p, d.Bundle.Spec.Cluster())
	}
	return m.configure(d.Source, d.Bundle.Constraints)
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
