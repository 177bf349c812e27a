// Package enrol gets machines ready for new units, for deploy, add-unit and restore alike. It
// orders them from the providers, copies the programs, and collects the keys that grants need.
package enrol

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"coven/cli/artifacts"
	"coven/cli/ceph"
	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/provider"
	"coven/cli/transfer"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/install"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/payload/build"
	"coven/shared/spec"
)

// PartialError says which machines a command had to leave out. The units of the others are added.
type PartialError struct{ Missed error }

func (e PartialError) Error() string {
	return e.Missed.Error() + "\nThe rest is done. Run the command again to add what is missing"
}

// Partial returns a PartialError, or nil if nothing was missed.
func Partial(missed error) error {
	if missed == nil {
		return nil
	}
	return PartialError{missed}
}

// Job is the units that one command adds, with what their machines need.
type Job struct {
	Arrivals []model.Arrival
	// Orders ask for the machines that hold no unit yet. Their Units are filled in from the arrivals.
	Orders  []provider.Order
	Source  provider.Source
	Members []provider.Member
	Payload *payload.Payload
	Spec    spec.Spec
	// Ceph is set if the machines need Ceph's packages and driver.
	Ceph bool
}

// Run gets the machines, puts their files on them, and returns what the grants need.
// missed says which units were left out, while the others went on.
func (e Job) Run(ctx context.Context, m *model.Model, progress progress.Reporter) (enrolments []ledger.Enrolment, missed, err error) {
	b, err := e.batch(m.Artifacts, progress)
	if err != nil {
		return nil, nil, err
	}
	provisioned, err := m.Machines.Provision(ctx, b)
	if err != nil {
		return nil, nil, err
	}
	machines, err := m.Machines.List(ctx)
	if err != nil {
		return nil, nil, err
	}
	var mu sync.Mutex
	done, leftOut := map[ledger.Unit]ledger.Enrolment{}, map[string]error{}
	g, working := errgroup.WithContext(ctx)
	g.SetLimit(transfer.AtOnce)
	for _, group := range byMachine(e.Arrivals) {
		machine, _ := provider.Find(machines, group[0].Machine)
		g.Go(func() error {
			for _, a := range group {
				has := provisioned[a.Unit]
				enrolment, err := ledger.Enrolment{}, has.Err
				if err == nil {
					enrolment, err = e.enrol(working, m, b, a, machine.Address, has)
				}
				if err != nil && (!has.Optional || working.Err() != nil) {
					return fmt.Errorf("cannot prepare %s: %w", a.Unit, err)
				}
				mu.Lock()
				done[a.Unit], leftOut[a.Machine] = enrolment, err
				mu.Unlock()
				if err != nil {
					for _, a := range group {
						progress.Set(string(a.Unit), "left out")
					}
					break
				}
			}
			return nil
		})
	}
	if err := g.Wait(); err != nil {
		return nil, nil, err
	}
	for _, a := range e.Arrivals {
		if cause := leftOut[a.Machine]; cause != nil {
			missed = errors.Join(missed, fmt.Errorf("a unit of %s is left out: %w", a.Unit.App(), cause))
		} else {
			enrolments = append(enrolments, done[a.Unit])
		}
	}
	if e.Ceph {
		err = m.Machines.Provider.SupplyCeph(ctx, progress)
	}
	return enrolments, missed, err
}

// batch is the job in the providers' terms.
func (e Job) batch(store artifacts.Store, progress progress.Reporter) (b provider.Batch, err error) {
	b = provider.Batch{
		Orders: slices.Clone(e.Orders), Source: e.Source, Spec: e.Spec, Payload: e.Payload,
		Agents: map[catalog.Role]install.Program{}, Members: e.Members, Progress: progress,
	}
	for _, a := range e.Arrivals {
		progress.Set(string(a.Unit), "waiting for machine "+a.Machine)
		if b.Agents[a.Role], err = store.Agent(a.Role); err != nil {
			return b, err
		}
		if i := slices.IndexFunc(b.Orders, func(o provider.Order) bool { return o.ID == a.Machine }); i >= 0 {
			b.Orders[i].Units = append(b.Orders[i].Units, provider.Unit{Name: a.Unit, Role: a.Role})
		}
	}
	return b, nil
}

func byMachine(arrivals []model.Arrival) (groups [][]model.Arrival) {
	at := map[string]int{}
	for _, a := range arrivals {
		if _, seen := at[a.Machine]; !seen {
			at[a.Machine], groups = len(groups), append(groups, nil)
		}
		groups[at[a.Machine]] = append(groups[at[a.Machine]], a)
	}
	return groups
}

// enrol copies what a unit's machine lacks, and has its agent make its key.
func (e Job) enrol(ctx context.Context, m *model.Model, b provider.Batch, a model.Arrival, address netip.Addr, has provider.Provisioned) (none ledger.Enrolment, err error) {
	machine := m.Machines.Machine(a.Machine)
	meter, doing := machine.Meter(b.Progress, a.Unit), "copying programs to"
	if has.HasPayload {
		doing = "enrolling"
	}
	b.Progress.Set(string(a.Unit), fmt.Sprintf("%s machine %s (%s)", doing, a.Machine, address))
	if !has.HasAgent {
		if err := machine.Installer().Copy(ctx, b.Agents[a.Role], meter); err != nil {
			return none, err
		}
	}
	id, err := machine.Installer().Identify(ctx, a.Role)
	if err != nil {
		return none, err
	}
	if a.Role.IsNode() {
		if err = e.Spec.Cluster().CheckRanges(id.Networks); err == nil && !has.HasPayload {
			err = machine.CopyPayload(ctx, e.Payload, a.Role, host.PayloadDir(e.Payload.ID), meter)
		}
		if err == nil && e.Ceph {
			err = ceph.SupplyDriver(ctx, m, a.Machine, meter)
		}
	}
	return ledger.Enrolment{Unit: a.Unit, Key: id.Key, Machine: a.Machine, Address: address, Node: id.Hostname}, err
}

// BuildBase gets what new machines are made from: the payload in dir, or else the default one.
func BuildBase(ctx context.Context, m *model.Model, dir string, progress progress.Reporter) (provider.Base, error) {
	return m.Machines.Provider.Build(ctx, func(ctx context.Context) (*payload.Payload, error) {
		return m.Artifacts.PayloadFor(ctx, dir, build.Variant{}, progress)
	}, progress)
}
