package model

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"coven/cli/provider"
	"coven/shared/agent/api"
	"coven/shared/host"
	"coven/shared/payload"
	"coven/shared/relation"
	"coven/shared/spec"
)

const (
	// parallel bounds the machines that are worked on at once.
	parallel = 8
	// machineTimeout bounds one step on a machine, such as copying the payload.
	machineTimeout = 10 * time.Minute
)

// output runs a program on a machine. An error holds what it last printed.
func (m *Model) output(ctx context.Context, machine string, stdin io.Reader, args ...string) ([]byte, error) {
	if err := m.CheckMachines(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, machineTimeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	err := m.Machines.Exec(ctx, machine, provider.Command{Args: args, Stdin: stdin, Stdout: &stdout, Stderr: &stderr})
	if _, ran := errors.AsType[*provider.ExitError](err); ran && stderr.Len() > 0 {
		err = errors.New(strings.TrimPrefix(host.LastLines(stderr.String(), 3), "ERROR "))
	}
	return stdout.Bytes(), err
}

// enrol makes the arrivals' machines, puts their files on them, and returns what
// their grants need.
func (m *Model) enrol(ctx context.Context, arrivals []arrival, p *payload.Payload, cluster spec.Cluster, progress Progress) ([]relation.Enrolment, error) {
	byMachine := map[string][]int{}
	for i, a := range arrivals {
		byMachine[a.Machine] = append(byMachine[a.Machine], i)
		progress.Set(string(a.Unit), "waiting for machine "+a.Machine)
	}
	enrolments := make([]relation.Enrolment, len(arrivals))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(parallel)
	for i, a := range arrivals {
		if byMachine[a.Machine][0] != i {
			continue
		}
		g.Go(func() (err error) {
			for _, i := range byMachine[a.Machine] {
				if enrolments[i], err = m.enrolOne(ctx, arrivals[i], p, cluster, progress); err != nil {
					return fmt.Errorf("cannot prepare %s: %w", arrivals[i].Unit, err)
				}
			}
			return nil
		})
	}
	return enrolments, g.Wait()
}

func (m *Model) enrolOne(ctx context.Context, a arrival, p *payload.Payload, cluster spec.Cluster, progress Progress) (e relation.Enrolment, err error) {
	if a.Fresh {
		hostname := strings.ReplaceAll(string(a.Unit), "/", "-")
		if _, err := m.Machines.Create(ctx, provider.Request{ID: a.Machine, Hostname: hostname}); err != nil {
			return e, err
		}
	}
	machines, err := m.Machines.Machines(ctx)
	if err != nil {
		return e, err
	}
	machine, _ := Observation{Machines: machines}.Machine(a.Machine)
	progress.Set(string(a.Unit), fmt.Sprintf("copying programs to machine %s (%s)", a.Machine, machine.Address))
	program, err := m.home.agent(a.Role)
	if err != nil {
		return e, err
	}
	if err := m.upload(ctx, a.Machine, []file{{program, host.Bin(a.Role.Agent())}}); err != nil {
		return e, err
	}
	out, err := m.output(ctx, a.Machine, nil, host.Bin(a.Role.Agent()), "identify")
	if err != nil {
		return e, err
	}
	var id api.Identity
	if err := json.Unmarshal(out, &id); err != nil {
		return e, fmt.Errorf("cannot read what %s identify printed: %w", a.Role.Agent(), err)
	}
	if a.Role.IsNode() {
		if err := cluster.CheckRanges(id.Networks); err != nil {
			return e, err
		}
		if err := m.upload(ctx, a.Machine, payloadFiles(p, a.Role, host.PayloadDir(p.ID))); err != nil {
			return e, err
		}
	}
	return relation.Enrolment{Unit: a.Unit, Key: id.Key, Machine: a.Machine, Address: machine.Address, Node: id.Hostname}, nil
}

// settleArrivals installs the arrivals that have a grant, and takes back what
// was made for the others.
func (m *Model) settleArrivals(ctx context.Context, progress Progress) error {
	l := m.Ledger()
	var mu sync.Mutex
	var errs []error
	each := func(f func(arrival) error) (failed []arrival) {
		var g errgroup.Group
		g.SetLimit(parallel)
		for _, a := range m.state.Arrivals {
			g.Go(func() error {
				if err := f(a); err != nil {
					mu.Lock()
					defer mu.Unlock()
					failed, errs = append(failed, a), append(errs, fmt.Errorf("cannot install %s: %w", a.Unit, err))
				}
				return nil
			})
		}
		// The errors are in errs.
		_ = g.Wait()
		return failed
	}
	failed := each(func(a arrival) error {
		if g, granted := l.Grant(a.Unit); granted {
			return m.install(ctx, g, progress)
		}
		if !l.IsRevoked(a.Unit) {
			progress.Set(string(a.Unit), "not added; taking back what was made for it")
		}
		return m.release(ctx, departure{a.Unit, a.Role, a.Machine}, a.Fresh)
	})
	founder, _ := l.Holder(l.Founder)
	if !slices.ContainsFunc(failed, func(a arrival) bool { return a.Unit == founder.Unit }) {
		m.state.ModelSeed, m.state.Secrets = nil, nil
	}
	m.state.Arrivals = failed
	return errors.Join(append(errs, m.save())...)
}

func (m *Model) install(ctx context.Context, g relation.Grant, progress Progress) error {
	in := api.Installation{Unit: g.Unit, ModelKey: m.state.ModelKey, GossipKey: m.state.GossipKey, Ledger: m.store.SignedLedger()}
	if g.Key == m.Ledger().Founder {
		in.ModelSeed, in.Secrets = m.state.ModelSeed, m.state.Secrets
	}
	data, err := json.Marshal(in)
	if err != nil {
		return err
	}
	if _, err := m.output(ctx, g.Machine, bytes.NewReader(data), host.Bin(g.Role.Agent()), "install"); err != nil {
		return err
	}
	progress.Set(string(g.Unit), "agent installed")
	// The agent is at work already while the copies reach the disk.
	_, err = m.output(ctx, g.Machine, nil, "find", host.Root, "-ignore_readdir_race", "!", "-name", ".*", "-exec", "sync", "{}", "+")
	return err
}
