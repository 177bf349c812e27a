package model

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"coven/cli/provider"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/install"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/spec"
)

const (
	// parallel bounds the machines that are worked on at once.
	parallel = 8
	// machineTimeout bounds one step on a machine. A copy may take longer while it moves.
	machineTimeout = 10 * time.Minute
)

// output runs a program on a machine. An error holds what it last printed.
func (m *Model) output(ctx context.Context, machine string, stdin io.Reader, args ...string) ([]byte, error) {
	if err := m.CheckMachines(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	errStalled := fmt.Errorf("%s made no progress on machine %s for %s", args[0], machine, machineTimeout)
	stalled := time.AfterFunc(machineTimeout, func() { cancel(errStalled) })
	defer stalled.Stop()
	if stdin != nil {
		stdin = counted{stdin, func(int) { stalled.Reset(machineTimeout) }}
	}
	var stdout, stderr bytes.Buffer
	err := m.Machines.Exec(ctx, machine, provider.Command{Args: args, Stdin: stdin, Stdout: &stdout, Stderr: &stderr})
	if _, ran := errors.AsType[*provider.ExitError](err); ran && stderr.Len() > 0 {
		err = errors.New(strings.TrimPrefix(host.LastLines(stderr.String(), 3), "ERROR "))
	} else if err != nil && errors.Is(context.Cause(ctx), errStalled) {
		err = errStalled
	}
	return stdout.Bytes(), err
}

// enrolling is one command's work of getting machines ready for their grants.
type enrolling struct {
	*Model
	arrivals []arrival
	orders   orders
	members  []member
	payload  *payload.Payload
	spec     spec.Spec
	// ceph is set if the machines need Ceph's packages and driver.
	ceph     bool
	progress Progress

	agents map[catalog.Role]install.Program
	mu     sync.Mutex
	// missed has the remote machines that the others went on without.
	missed map[string]error
}

func byMachine(arrivals []arrival) (groups [][]arrival) {
	at := map[string]int{}
	for _, a := range arrivals {
		if _, seen := at[a.Machine]; !seen {
			at[a.Machine], groups = len(groups), append(groups, nil)
		}
		groups[at[a.Machine]] = append(groups[at[a.Machine]], a)
	}
	return groups
}

func (e *enrolling) miss(group []arrival, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.missed[group[0].Machine] = err
	for _, a := range group {
		e.progress.Set(string(a.Unit), "left out")
	}
}

func (e *enrolling) isMissed(a arrival) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.missed[a.Machine] != nil
}

// PartialError says which machines a command had to leave out. The others' units are in.
type PartialError struct{ misses error }

func (e PartialError) Error() string {
	return e.misses.Error() + "\nThe rest is done. Run the command again to add what is missing"
}

func (e *enrolling) misses() (errs []error) {
	for _, a := range e.arrivals {
		if err := e.missed[a.Machine]; err != nil {
			errs = append(errs, fmt.Errorf("a unit of %s is left out: %w", a.Unit.App(), err))
		}
	}
	return errs
}

// partial is nil if no machine was missed.
func (e *enrolling) partial() error {
	if len(e.missed) == 0 {
		return nil
	}
	return PartialError{errors.Join(e.misses()...)}
}

// run makes the machines, puts their files on them, and returns what the grants need.
func (e *enrolling) run(ctx context.Context) (enrolments []ledger.Enrolment, err error) {
	e.agents, e.missed = map[catalog.Role]install.Program{}, map[string]error{}
	for _, a := range e.arrivals {
		e.progress.Set(string(a.Unit), "waiting for machine "+a.Machine)
		if e.agents[a.Role].Name == "" {
			if e.agents[a.Role], err = e.home.openAgent(a.Role); err != nil {
				return nil, err
			}
		}
	}
	if err := e.vet(ctx); err != nil {
		return nil, err
	}
	done := map[ledger.Unit]ledger.Enrolment{}
	g, working := errgroup.WithContext(ctx)
	g.SetLimit(parallel)
	for _, group := range byMachine(slices.DeleteFunc(slices.Clone(e.arrivals), e.isMissed)) {
		g.Go(func() error {
			for _, a := range group {
				enrolment, err := e.enrol(working, a)
				if _, far := e.orders[a.Machine]; err != nil && far && working.Err() == nil {
					e.miss(group, err)
					return nil
				} else if err != nil {
					return fmt.Errorf("cannot prepare %s: %w", a.Unit, err)
				}
				e.mu.Lock()
				done[a.Unit] = enrolment
				e.mu.Unlock()
			}
			return nil
		})
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	for _, a := range slices.DeleteFunc(slices.Clone(e.arrivals), e.isMissed) {
		enrolments = append(enrolments, done[a.Unit])
	}
	if e.ceph {
		err = e.offerCeph(ctx, e.progress)
	}
	return enrolments, err
}

func (e *enrolling) enrol(ctx context.Context, a arrival) (none ledger.Enrolment, err error) {
	_, far := e.orders[a.Machine]
	outfitted := a.Fresh && !far
	if outfitted {
		outfit, err := e.home.Outfit(e.payload, a.Role, e.agents[a.Role].Source)
		if err == nil {
			_, err = e.Machines.Local.CreateWith(ctx, provider.Request{ID: a.Machine, Hostname: hostname(a)}, outfit)
		}
		if err != nil {
			return none, err
		}
	}
	machines, err := e.Machines.Machines(ctx)
	if err != nil {
		return none, err
	}
	machine, _ := Observation{Machines: machines}.Machine(a.Machine)
	doing := "copying programs to"
	if outfitted {
		doing = "enrolling"
	}
	e.progress.Set(string(a.Unit), fmt.Sprintf("%s machine %s (%s)", doing, a.Machine, machine.Address))
	// Vetting has put the agent on a remote machine.
	if !far && !outfitted {
		if err := e.installer(a.Machine).Copy(ctx, e.agents[a.Role], e.meter(a)); err != nil {
			return none, err
		}
	}
	id, err := e.installer(a.Machine).Identify(ctx, a.Role)
	if err != nil {
		return none, err
	}
	if a.Role.IsNode() {
		if err := e.spec.Cluster().CheckRanges(id.Networks); err != nil {
			return none, err
		}
		if !outfitted {
			err = e.supply(ctx, a.Machine, e.payload, a.Role, host.PayloadDir(e.payload.ID), e.meter(a))
		}
		if err == nil && e.ceph {
			err = e.supplyDriver(ctx, a.Machine, e.meter(a))
		}
		if err != nil {
			return none, err
		}
	}
	return ledger.Enrolment{Unit: a.Unit, Key: id.Key, Machine: a.Machine, Address: machine.Address, Node: id.Hostname}, nil
}

func (e *enrolling) meter(a arrival) install.Meter { return newMeter(e.progress, a.Unit, a.Machine) }
