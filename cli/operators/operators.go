// Package operators lets a new operator into a running model, and shuts others out.
package operators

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

	"coven/cli/model"
	"coven/cli/progress"
	"coven/cli/provider"
	"coven/cli/provider/fleet"
	"coven/cli/transfer"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/pki"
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
func TakeOver(ctx context.Context, h model.Home, t Takeover, progress progress.Reporter) (_ *model.Model, err error) {
	m, err := h.At(t.Model)
	if err != nil {
		return nil, err
	}
	s := model.State{Provider: fleet.Default, OperatorSeed: pki.RandomBytes(ed25519.SeedSize)}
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
	if err := checkVacant(m); err != nil {
		return nil, err
	}
	if t.Hosts != nil {
		if host.Exists(m.Dir) {
			return nil, fmt.Errorf("%s holds a model that is half made; destroy it, or pick another name with -m", m.Dir)
		}
		defer func() {
			if !host.Exists(m.Path(model.StateFile)) {
				err = errors.Join(err, os.RemoveAll(m.Dir))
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
	handover, err := askAdmission(ctx, m, t, ledger.KeyOf(ed25519.NewKeyFromSeed(s.OperatorSeed)))
	if err != nil {
		return nil, err
	}
	s.ModelKey, s.GossipKey = handover.ModelKey, handover.GossipKey
	unlock, err := m.CreateLocked(ctx, progress)
	if err != nil {
		return nil, err
	}
	defer unlock()
	return m, adopt(ctx, m, s, handover.Ledger)
}

func checkVacant(m *model.Model) error {
	if host.Exists(m.Path(model.StateFile)) {
		return fmt.Errorf("%s holds a model already; pick another name with -m, or another COVEN_HOME", m.Dir)
	}
	return nil
}

// askAdmission tries each of the hosts, unless the takeover has a command of its own.
func askAdmission(ctx context.Context, m *model.Model, t Takeover, key ledger.Key) (handover api.Handover, err error) {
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

func adopt(ctx context.Context, m *model.Model, s model.State, signed ledger.Signed) error {
	l, err := ledger.Open(s.ModelKey, signed)
	if err = errors.Join(err, checkVacant(m)); err != nil {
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
	if err := m.Machines.KeepFolder(); err != nil {
		return err
	}
	if err := m.Init(s, signed); err != nil {
		return err
	}
	return m.Machines.Confirm()
}
