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

	"coven/cli/artifacts"
	"coven/cli/balancer"
	"coven/cli/progress"
	"coven/cli/provider/fleet"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/payload/build"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/shared/suggest"
)

// The files of a model's folder.
const (
	stateFile = "model.json"
	viewFile  = "view.json"
	lockFile  = "lock"
)

var errNoCluster = errors.New("the model has no cluster")

// Model is a model that the operator has the keys to.
type Model struct {
	Name      string
	Machines  *fleet.Fleet
	Balancer  balancer.Balancer
	Artifacts artifacts.Store

	dir    string
	state  state
	Store  *relation.Store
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

func (m *Model) command(words string) string { return suggest.Command(m.Name, words) }

func (m *Model) path(name string) string { return filepath.Join(m.dir, name) }

func (m *Model) load() (err error) {
	if m.state, err = host.Load[state](m.path(stateFile)); errors.Is(err, fs.ErrNotExist) {
		return errNoCluster
	} else if err != nil {
		return err
	}
	m.Machines.Detached = m.state.Remote
	if len(m.state.OperatorSeed) != ed25519.SeedSize {
		return fmt.Errorf("cannot read %s: it is damaged", m.path(stateFile))
	}
	batch, err := host.Load[relation.Batch](m.path(viewFile))
	if err == nil && m.Store == nil {
		m.Store, err = relation.NewStore(m.state.ModelKey, batch.Ledger)
	}
	if err != nil {
		return fmt.Errorf("cannot open model %s: %w", m.Name, err)
	}
	if err := m.merge(batch); err != nil {
		return err
	}
	if m.client, err = api.NewClient(ed25519.NewKeyFromSeed(m.state.OperatorSeed), netip.Addr{}); err == nil {
		m.client.Via(m.Machines.Dial)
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
	return errors.Join(host.Save(m.path(viewFile), m.Store.Since(relation.Digest{})), m.Balancer.SetBackends(m.Store.View().APIServers()))
}

// Ledger is the newest ledger that the folder or a call has shown.
func (m *Model) Ledger() ledger.Ledger { return m.Store.Ledger() }

// Destroy removes the model's machines and its folder, whatever state they are in.
// With force it gives up on the remote machines that cannot be removed.
func (m *Model) Destroy(ctx context.Context, force bool, progress progress.Reporter) error {
	return m.locked(ctx, progress, func() error {
		// A folder that cannot be read is destroyed all the same.
		if m.load() == nil && m.strangers() != nil && !force {
			return fmt.Errorf("this folder does not know the hosts of %s, which would go on running; deploy again with --hosts listing them, or add --force", strings.Join(m.strangers(), ", "))
		}
		return m.destroy(ctx, force, progress)
	})
}

func (m *Model) destroy(ctx context.Context, force bool, progress progress.Reporter) error {
	// The view goes first, so that a command that is watching starts nothing anew.
	err := errors.Join(os.RemoveAll(m.path(stateFile)), os.RemoveAll(m.path(journalFile)), os.RemoveAll(m.path(viewFile)), m.Balancer.Stop(ctx))
	if left := m.Machines.Destroy(ctx, force, progress); left != nil {
		return errors.Join(err, left)
	} else if err != nil {
		return fmt.Errorf("%w; run the command again", err)
	}
	if err := os.RemoveAll(m.dir); err != nil {
		return fmt.Errorf("cannot remove the folder of model %s: %w", m.Name, err)
	}
	return nil
}

// Payload returns the payload that the model runs.
func (m *Model) Payload(ctx context.Context, progress progress.Reporter) (*payload.Payload, error) {
	want := m.Ledger().Spec.Payload
	if p, err := payload.Open(m.state.Payload); err == nil && p.ID == want {
		return p, nil
	}
	if p, ok := build.Find(m.Artifacts.Cache, want); ok {
		return p, nil
	}
	p, err := m.Artifacts.BuildPayload(ctx, artifacts.VariantFor(m.Ledger().Spec), progress)
	if err == nil && p.ID != want {
		err = fmt.Errorf("the payload of model %s is gone from %s, and this Coven builds another by default; "+
			"put it back, or run \"coven payload build\" with the --kubernetes and --with that made it", m.Name, m.state.Payload)
	}
	return p, err
}

// Detached reports whether the model was taken over without its machines. It needs no Load.
func (m *Model) Detached() bool {
	// A folder that cannot be read is treated as one that may have machines.
	s, _ := host.Load[state](m.path(stateFile))
	return s.Remote
}
