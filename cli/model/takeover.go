package model

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"

	"coven/cli/progress"
	"coven/cli/provider"
	"coven/cli/provider/fleet"
	"coven/cli/transfer"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/relation"
)

// Takeover is a running model to make a folder for.
type Takeover struct {
	// Model names the folder.
	Model string
	// Via is the start of a command line that runs the rest as root on a master.
	Via []string
	// Machines is the local provider's folder of the model, if that is on this host.
	Machines string
	// Payload is the folder of the model's payload, if it is not a pinned one.
	Payload string
	// Stderr takes what Via prints, such as a prompt.
	Stderr io.Writer
	// Source has the model's hosts, if they are reached by SSH.
	provider.Source
}

// TakeOver makes a key, and has a master admit its public half.
func (h Home) TakeOver(ctx context.Context, t Takeover, progress progress.Reporter) (_ *Model, err error) {
	m, err := h.at(t.Model)
	if err != nil {
		return nil, err
	}
	s := state{Provider: fleet.Default, OperatorSeed: random(ed25519.SeedSize)}
	if t.Payload != "" {
		p, err := payload.Open(t.Payload)
		if err != nil {
			return nil, err
		}
		s.Payload = p.Dir
	}
	if t.Machines != "" {
		if err := m.Machines.UseFolder(t.Machines); err != nil {
			return nil, err
		}
	}
	if err := m.checkVacant(); err != nil {
		return nil, err
	}
	if t.Hosts != nil {
		if host.Exists(m.dir) {
			return nil, fmt.Errorf("%s holds a model that is half made; destroy it, or pick another name with -m", m.dir)
		}
		defer func() {
			if !host.Exists(m.path(stateFile)) {
				err = errors.Join(err, os.RemoveAll(m.dir))
			}
		}()
		if err := m.Machines.Choose(t.Source); err != nil {
			return nil, err
		}
		s.Provider = m.Machines.Name()
		if _, err := m.Machines.Adopt(ctx, t.Source, progress); err != nil {
			return nil, err
		}
	}
	handover, err := m.askAdmission(ctx, t, ledger.KeyOf(ed25519.NewKeyFromSeed(s.OperatorSeed)))
	if err != nil {
		return nil, err
	}
	s.ModelKey, s.GossipKey = handover.ModelKey, handover.GossipKey
	if err := os.MkdirAll(m.dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the folder of model %s: %w", m.Name, err)
	}
	unlock, err := m.lock(ctx, progress)
	if err != nil {
		return nil, err
	}
	defer unlock()
	return m, m.adopt(ctx, s, handover.Ledger)
}

func (m *Model) checkVacant() error {
	if host.Exists(m.path(stateFile)) {
		return fmt.Errorf("%s holds a model already; pick another name with -m, or another COVEN_HOME", m.dir)
	}
	return nil
}

// strangers names the units on machines that another operator enrolled, or that a takeover did not reach.
func (m *Model) strangers() (units []string) {
	if m.Store == nil {
		return nil
	}
	for _, g := range m.Ledger().Grants {
		if m.Machines.Unknown(g.Machine) && !slices.ContainsFunc(m.state.Arrivals, func(a arrival) bool { return a.Unit == g.Unit }) {
			units = append(units, string(g.Unit))
		}
	}
	return units
}

// adoptStrangers looks for their machines among a command's hosts.
func (m *Model) adoptStrangers(ctx context.Context, s provider.Source, progress progress.Reporter) error {
	if s.Hosts == nil || m.strangers() == nil {
		return nil
	}
	if _, err := m.Machines.Adopt(ctx, s, progress); err != nil {
		return err
	}
	return m.Machines.Confirm()
}

// askAdmission tries each of the hosts, unless the takeover has a command of its own.
func (m *Model) askAdmission(ctx context.Context, t Takeover, key ledger.Key) (handover api.Handover, err error) {
	if t.Hosts == nil || len(t.Via) > 0 {
		return t.ask(ctx, key)
	}
	machines, err := m.Machines.List(ctx)
	if err != nil {
		return handover, err
	}
	agent := host.Bin(catalog.Master.Agent())
	err = errors.New("none of the hosts in reach is a master of a model that coven deployed by SSH; list one")
	for _, machine := range machines {
		if _, absent := m.Machines.Machine(machine.ID).Run(ctx, nil, "test", "-x", agent); absent != nil {
			continue
		}
		if handover, err = transfer.Ask[api.Handover](ctx, m.Machines.Machine(machine.ID), key, agent, api.AdmitCommand); err == nil {
			break
		}
	}
	return handover, err
}

func (t Takeover) ask(ctx context.Context, key ledger.Key) (handover api.Handover, err error) {
	request, err := json.Marshal(key)
	if err != nil {
		return handover, err
	}
	args := append(slices.Clone(t.Via), host.Bin(catalog.Master.Agent()), api.AdmitCommand)
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(request), t.Stderr
	answer, err := cmd.Output()
	if err != nil {
		return handover, fmt.Errorf("cannot run %s %s on a master: %w", catalog.Master.Agent(), api.AdmitCommand, err)
	}
	// The answer holds the gossip key, so no error quotes it.
	if json.Unmarshal(answer, &handover) != nil {
		return handover, fmt.Errorf("cannot read the master's answer; have %s print nothing of its own on standard output", args[0])
	}
	return handover, nil
}

func (m *Model) adopt(ctx context.Context, s state, signed ledger.Signed) error {
	l, err := ledger.Open(s.ModelKey, signed)
	if err = errors.Join(err, m.checkVacant()); err != nil {
		return err
	}
	machines, err := m.Machines.List(ctx)
	if err != nil {
		return err
	}
	listed := func(g ledger.Grant) bool {
		machine, ok := provider.Find(machines, g.Machine)
		return ok && machine.Address == g.Address
	}
	if s.Remote = len(machines) == 0; !s.Remote && !slices.ContainsFunc(l.Grants, listed) {
		return fmt.Errorf("the machines in the provider's folder are not those of model %s; name its own, or none. The key %s was admitted in vain, so remove it afterwards",
			l.Model, ledger.KeyOf(ed25519.NewKeyFromSeed(s.OperatorSeed)))
	}
	if err = m.Machines.KeepFolder(); err == nil {
		err = host.Save(m.path(viewFile), relation.Batch{Ledger: signed})
	}
	if err != nil {
		return err
	}
	m.state = s
	if err := errors.Join(m.save(), m.load()); err != nil {
		return err
	}
	return m.Machines.Confirm()
}
