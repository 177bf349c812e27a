package model

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/shared/suggest"
)

// The files of a model's folder.
const (
	stateFile = "model.json"
	viewFile  = "view.json"
	lockFile  = "lock"
	// machinesDir is the provider's. After a takeover it may be a link to another operator's.
	machinesDir = "local"
	remoteDir   = "remote"
)

var errNoCluster = errors.New("the model has no cluster")

// Model is a model that the operator has the keys to.
type Model struct {
	Name     string
	Machines Fleet

	// provider is empty until one is chosen.
	provider string

	home   Home
	dir    string
	state  state
	store  *relation.Store
	client *api.Client
}

// state is what only the operator's folder knows. The cluster's own state is
// the agents'; the folder has just a copy, to find them by.
type state struct {
	Provider     string     `json:"provider"`
	ModelKey     ledger.Key `json:"modelKey"`
	OperatorSeed []byte     `json:"operatorSeed"`
	GossipKey    []byte     `json:"gossipKey"`
	// These two are kept only until the founder has them.
	ModelSeed []byte       `json:"modelSeed,omitempty"`
	Secrets   spec.Secrets `json:"secrets,omitempty"`
	// SecretKey tells whether a secret's value is the one that the ledger names.
	// A folder that lacks it asks a master.
	SecretKey spec.SecretKey `json:"secretKey,omitempty"`
	// Payload is the folder of the payload that the spec names.
	Payload string `json:"payload"`
	// Arrivals and Departures are written before the work starts, so that the
	// next command can finish what a killed one left.
	Arrivals   []arrival   `json:"arrivals,omitempty"`
	Departures []departure `json:"departures,omitempty"`
	// Kept lists the machines that stay when they are empty.
	Kept []string `json:"kept,omitempty"`
	// Remote is set if the model was taken over without its machines.
	Remote bool `json:"remote,omitempty"`
}

// arrival is a unit whose agent is not installed yet.
type arrival struct {
	Unit    ledger.Unit  `json:"unit"`
	Role    catalog.Role `json:"role"`
	Machine string       `json:"machine"`
	// Fresh is set if the machine is made for this unit.
	Fresh bool `json:"fresh,omitempty"`
}

// departure is a unit whose machine is not cleaned yet.
type departure struct {
	Unit    ledger.Unit  `json:"unit"`
	Role    catalog.Role `json:"role"`
	Machine string       `json:"machine"`
}

// Progress is told how the work goes.
type Progress interface {
	// Set gives the state of a unit or a step.
	Set(name, text string)
	// Note gives a line that stays.
	Note(text string)
	// Live reports whether frequent calls of Set are welcome.
	Live() bool
}

func (m *Model) command(words string) string { return suggest.Command(m.Name, words) }

func (m *Model) path(name string) string { return filepath.Join(m.dir, name) }

func (m *Model) load() (err error) {
	if m.state, err = host.Load[state](m.path(stateFile)); errors.Is(err, fs.ErrNotExist) {
		return errNoCluster
	} else if err != nil {
		return err
	}
	if len(m.state.OperatorSeed) != ed25519.SeedSize {
		return fmt.Errorf("cannot read %s: it is damaged", m.path(stateFile))
	}
	batch, err := host.Load[relation.Batch](m.path(viewFile))
	if err == nil && m.store == nil {
		m.store, err = relation.NewStore(m.state.ModelKey, batch.Ledger)
	}
	if err != nil {
		return fmt.Errorf("cannot open model %s: %w", m.Name, err)
	}
	if err := m.merge(batch); err != nil {
		return err
	}
	if m.client, err = api.NewClient(ed25519.NewKeyFromSeed(m.state.OperatorSeed), netip.Addr{}); err == nil {
		m.client.Via(m.Machines.Remote.Dial)
	}
	return err
}

func (m *Model) save() error { return host.Save(m.path(stateFile), m.state) }

// remember stores what is known of the cluster, with what other commands have
// stored meanwhile.
func (m *Model) remember() error {
	stored, err := host.Load[relation.Batch](m.path(viewFile))
	if err != nil {
		return fmt.Errorf("model %s is gone: %w", m.Name, err)
	}
	if err := m.merge(stored); err != nil {
		return err
	}
	return errors.Join(host.Save(m.path(viewFile), m.store.Since(relation.Digest{})), m.steerBalancer())
}

// Ledger is the newest ledger that the folder or a call has shown.
func (m *Model) Ledger() ledger.Ledger { return m.store.Ledger() }

// Destroy removes the model's machines and its folder, whatever state they are in.
// With force it gives up on the remote machines that cannot be removed.
func (m *Model) Destroy(ctx context.Context, force bool, progress Progress) error {
	return m.locked(ctx, progress, func() error {
		// A folder that cannot be read is destroyed all the same.
		if m.load() == nil && m.strangers() != nil && !force {
			return fmt.Errorf("this folder does not know the hosts of %s, which would go on running; deploy again with --hosts listing them, or add --force", strings.Join(m.strangers(), ", "))
		}
		return m.destroy(ctx, force, progress)
	})
}

func (m *Model) destroy(ctx context.Context, force bool, progress Progress) error {
	// The view goes first, so that a command that is watching starts nothing anew.
	err := errors.Join(os.RemoveAll(m.path(stateFile)), os.RemoveAll(m.path(journalFile)), os.RemoveAll(m.path(viewFile)), m.stopBalancer(ctx))
	// Remote machines may be reached over the local ones' network.
	if left := m.Machines.Remote.Destroy(ctx); left != nil && force && ctx.Err() == nil {
		progress.Note("WARNING these are left as they are, with the cluster's data and keys: " + left.Error())
	} else if left != nil {
		return fmt.Errorf("%w\nRun the command again, or add --force to leave those as they are", errors.Join(err, left))
	}
	if err := errors.Join(err, m.Machines.Local.Destroy(ctx)); err != nil {
		return fmt.Errorf("%w; run the command again", err)
	}
	if err := os.RemoveAll(m.dir); err != nil {
		return fmt.Errorf("cannot remove the folder of model %s: %w", m.Name, err)
	}
	return nil
}
