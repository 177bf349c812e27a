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
	"path/filepath"
	"slices"

	"coven/cli/provider/local"
	"coven/cli/provider/remote"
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
	Source
}

// TakeOver makes a key, and has a master admit its public half.
func (h Home) TakeOver(ctx context.Context, t Takeover, progress Progress) (_ *Model, err error) {
	m, err := h.at(t.Model)
	if err != nil {
		return nil, err
	}
	s := state{Provider: LocalProvider, OperatorSeed: random(ed25519.SeedSize)}
	if t.Payload != "" {
		p, err := payload.Open(t.Payload)
		if err != nil {
			return nil, err
		}
		s.Payload = p.Dir
	}
	if t.Machines != "" {
		if t.Machines, err = filepath.Abs(t.Machines); err != nil {
			return nil, err
		}
		if !host.Exists(filepath.Join(t.Machines, local.StateFile)) {
			return nil, fmt.Errorf("%s holds no machines; name the folder %q in the first operator's folder of the model", t.Machines, machinesDir)
		}
		m.Machines.Local = local.Open(local.Config{Model: m.Name, Dir: t.Machines})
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
		m.provider, s.Provider = remote.SSH, remote.SSH
		if _, err := m.adoptHosts(ctx, t.Source, progress); err != nil {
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
	return m, m.adopt(ctx, s, handover.Ledger, t.Machines)
}

func (m *Model) checkVacant() error {
	if host.Exists(m.path(stateFile)) {
		return fmt.Errorf("%s holds a model already; pick another name with -m, or another COVEN_HOME", m.dir)
	}
	return nil
}

// adoptHosts records the hosts that are the model's, and returns those that are nobody's.
func (m *Model) adoptHosts(ctx context.Context, s Source, progress Progress) ([]remote.Host, error) {
	if err := m.configure(s, nil); err != nil {
		return nil, err
	}
	free, silent, err := m.Machines.Remote.Adopt(ctx, s.Hosts, s.AcceptNew)
	for _, cause := range silent {
		progress.Note("WARNING " + cause.Error())
	}
	return free, err
}

// strangers names the units on machines that another operator enrolled, or that a takeover did not reach.
func (m *Model) strangers() (units []string) {
	if m.isLocal() || m.store == nil {
		return nil
	}
	for _, g := range m.Ledger().Grants {
		if !m.Machines.Remote.Has(g.Machine) && !slices.ContainsFunc(m.state.Arrivals, func(a arrival) bool { return a.Unit == g.Unit }) {
			units = append(units, string(g.Unit))
		}
	}
	return units
}

// adoptStrangers looks for their machines among a command's hosts.
func (m *Model) adoptStrangers(ctx context.Context, s Source, progress Progress) error {
	if s.Hosts == nil || m.strangers() == nil {
		return nil
	}
	if _, err := m.adoptHosts(ctx, s, progress); err != nil {
		return err
	}
	return m.Machines.Remote.Confirm()
}

// askAdmission tries each of the hosts, unless the takeover has a command of its own.
func (m *Model) askAdmission(ctx context.Context, t Takeover, key ledger.Key) (handover api.Handover, err error) {
	if t.Hosts == nil || len(t.Via) > 0 {
		return t.ask(ctx, key)
	}
	machines, err := m.Machines.Machines(ctx)
	if err != nil {
		return handover, err
	}
	agent := host.Bin(catalog.Master.Agent())
	err = errors.New("none of the hosts in reach is a master of a model that coven deployed by SSH; list one")
	for _, machine := range machines {
		if _, absent := m.output(ctx, machine.ID, nil, "test", "-x", agent); absent != nil {
			continue
		}
		if handover, err = ask[api.Handover](ctx, m, machine.ID, key, agent, api.AdmitCommand); err == nil {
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

func (m *Model) adopt(ctx context.Context, s state, signed ledger.Signed, machines string) error {
	l, err := ledger.Open(s.ModelKey, signed)
	if err = errors.Join(err, m.checkVacant()); err != nil {
		return err
	}
	w := wreck{}
	if w.machines, err = m.Machines.Machines(ctx); err != nil {
		return err
	}
	if s.Remote = len(w.machines) == 0; !s.Remote && !slices.ContainsFunc(l.Grants, w.hasMachine) {
		return fmt.Errorf("the machines in the provider's folder are not those of model %s; name its own, or none. The key %s was admitted in vain, so remove it afterwards",
			l.Model, ledger.KeyOf(ed25519.NewKeyFromSeed(s.OperatorSeed)))
	}
	if link := m.path(machinesDir); machines != "" && machines != link {
		if target, _ := os.Readlink(link); target != machines {
			err = os.Symlink(machines, link)
		}
	}
	if err == nil {
		err = host.Save(m.path(viewFile), relation.Batch{Ledger: signed})
	}
	if err != nil {
		return err
	}
	m.state = s
	if err := errors.Join(m.save(), m.load()); err != nil {
		return err
	}
	return m.Machines.Remote.Confirm()
}
