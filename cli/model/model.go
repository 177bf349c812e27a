package model

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"coven/cli/artifacts"
	"coven/cli/balancer"
	"coven/cli/progress"
	"coven/cli/provider/fleet"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/format"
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
	// StateFile exists once the model has a cluster.
	StateFile = "model.json"
	// ViewFile is a copy of the ledger and the records.
	ViewFile = "view.json"
	// JournalFile exists from the first machine of a restore to its end.
	JournalFile = "restore.json"
	lockFile    = "lock"
)

// ErrNoCluster says that a folder has no state file.
var ErrNoCluster = errors.New("the model has no cluster")

// Model is a model's folder, and the connection to its agents. State, Store and Client are set by Load.
type Model struct {
	Name      string
	Machines  *fleet.Fleet
	Balancer  balancer.Balancer
	Artifacts artifacts.Store

	Dir    string
	State  State
	Store  *relation.Store
	Client *api.Client
}

// State is what only the operator's folder knows. The cluster's own state is
// the agents'; the folder has just a copy, to find them by.
type State struct {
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
	Arrivals   []Arrival   `json:"arrivals,omitempty"`
	Departures []Departure `json:"departures,omitempty"`
	// Kept lists the machines that stay when they are empty.
	Kept []string `json:"kept,omitempty"`
	// Remote is set if the model was taken over without its machines.
	Remote bool `json:"remote,omitempty"`
}

// Arrival is a unit whose agent is not installed yet.
type Arrival struct {
	Unit    ledger.Unit  `json:"unit"`
	Role    catalog.Role `json:"role"`
	Machine string       `json:"machine"`
	// Fresh is set if the machine is made for this unit.
	Fresh bool `json:"fresh,omitempty"`
}

// Departure is a unit whose machine is not cleaned yet.
type Departure struct {
	Unit    ledger.Unit  `json:"unit"`
	Role    catalog.Role `json:"role"`
	Machine string       `json:"machine"`
}

// Command writes a coven command line for this model, for a message.
func (m *Model) Command(words string) string { return suggest.Command(m.Name, words) }

// Path is that of a file in the model's folder.
func (m *Model) Path(name string) string { return filepath.Join(m.Dir, name) }

// Load reads the folder, and sets up the connection to the agents.
func (m *Model) Load() (err error) {
	if m.State, err = host.Load[State](m.Path(StateFile)); errors.Is(err, fs.ErrNotExist) {
		return ErrNoCluster
	} else if err != nil {
		return err
	}
	m.Machines.Detached = m.State.Remote
	if len(m.State.OperatorSeed) != ed25519.SeedSize {
		return fmt.Errorf("cannot read %s: it is damaged", m.Path(StateFile))
	}
	batch, err := host.Load[relation.Batch](m.Path(ViewFile))
	if err == nil && m.Store == nil {
		m.Store, err = relation.NewStore(m.State.ModelKey, batch.Ledger)
	}
	if err != nil {
		return fmt.Errorf("cannot open model %s: %w", m.Name, err)
	}
	if err := m.merge(batch); err != nil {
		return err
	}
	if m.Client, err = api.NewClient(ed25519.NewKeyFromSeed(m.State.OperatorSeed), netip.Addr{}); err == nil {
		m.Client.Via(m.Machines.Dial)
	}
	return err
}

// Save writes the state file.
func (m *Model) Save() error { return host.Save(m.Path(StateFile), m.State) }

// saveView stores what is known of the cluster, merged with what other commands have
// stored meanwhile. It also tells the balancer of the masters.
func (m *Model) saveView() error {
	stored, err := host.Load[relation.Batch](m.Path(ViewFile))
	if err != nil {
		return fmt.Errorf("model %s is gone: %w", m.Name, err)
	}
	if err := m.merge(stored); err != nil {
		return err
	}
	return errors.Join(host.Save(m.Path(ViewFile), m.Store.Since(relation.Digest{})), m.Balancer.SetBackends(m.Store.View().APIServers()))
}

// Init stores a cluster's state and ledger in the folder, and loads them.
func (m *Model) Init(s State, signed ledger.Signed) error {
	if err := host.Save(m.Path(ViewFile), relation.Batch{Ledger: signed}); err != nil {
		return err
	}
	m.State = s
	return errors.Join(m.Save(), m.Load())
}

// Ledger is the newest ledger that the folder or a call has shown.
func (m *Model) Ledger() ledger.Ledger { return m.Store.Ledger() }

// FindPayload returns the payload that the model runs, if it is on this host.
func (m *Model) FindPayload() (*payload.Payload, bool) {
	return m.Artifacts.FindPayload(m.State.Payload, m.Ledger().Spec.Payload)
}

// Payload returns the payload that the model runs, and builds it if need be.
func (m *Model) Payload(ctx context.Context, progress progress.Reporter) (*payload.Payload, error) {
	if p, found := m.FindPayload(); found {
		return p, nil
	}
	p, err := m.Artifacts.BuildPayload(ctx, build.Variant{}, progress)
	if err == nil && p.ID != m.Ledger().Spec.Payload {
		err = fmt.Errorf("the payload of model %s is gone from %s, and this Coven builds another by default; "+
			"put it back, or run \"coven payload build\" with the --kubernetes and --with that made it", m.Name, m.State.Payload)
	}
	return p, err
}

// Detached reports whether the model was taken over without its machines. It needs no Load.
func (m *Model) Detached() bool {
	// A folder that cannot be read is treated as one that may have machines.
	s, _ := host.Load[State](m.Path(StateFile))
	return s.Remote
}

// Operator is the public key by which the agents know this folder's operator.
func (m *Model) Operator() ledger.Key {
	return ledger.KeyOf(ed25519.NewKeyFromSeed(m.State.OperatorSeed))
}

// Unfinished reports whether there is work on the machines that can be done now.
func (m *Model) Unfinished() bool {
	return len(m.State.Arrivals) > 0 || slices.ContainsFunc(m.State.Departures, func(d Departure) bool { return m.Ledger().IsRevoked(d.Unit) })
}

// checkVersion refuses a folder that a newer Coven has written to, before any
// command acts on a part of it.
func (m *Model) checkVersion() error {
	_, stateErr := host.LoadCache[State](m.Path(StateFile))
	_, viewErr := host.LoadCache[relation.Batch](m.Path(ViewFile))
	return cmp.Or(stateErr, viewErr, host.CheckVersions(m.Dir, "*.json", "local/*.json", "local/machines/*.json", "remote/*.json", "remote/machines/*.json"))
}

// merge adds a batch to the view. It fails only for what a newer Coven wrote. Other refusals are
// expected: a unit that lags, or the folder, may still have the record of a removed unit.
func (m *Model) merge(b relation.Batch) error {
	if err := m.Store.Merge(b); errors.Is(err, format.ErrNewer) {
		return fmt.Errorf("cannot work on model %s: %w", m.Name, err)
	}
	return nil
}

// lock keeps other commands from making or removing the model's machines.
func (m *Model) lock(ctx context.Context, progress progress.Reporter) (unlock func(), err error) {
	lock := flock.New(m.Path(lockFile))
	held, err := lock.TryLock()
	if err == nil && !held {
		progress.Note("Waiting for another command that is changing model " + m.Name)
		_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot lock model %s: %w", m.Name, err)
	}
	// Closing the file frees the lock, whatever Unlock reports.
	return func() { _ = lock.Unlock() }, nil
}

// CreateLocked makes the model's folder if need be, and keeps other commands from changing its machines.
func (m *Model) CreateLocked(ctx context.Context, progress progress.Reporter) (unlock func(), err error) {
	if err := os.MkdirAll(m.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the folder of model %s: %w", m.Name, err)
	}
	return m.lock(ctx, progress)
}

// Locked runs f as the only command that works on the machines, with the privileges that this needs.
func (m *Model) Locked(ctx context.Context, progress progress.Reporter, f func() error) error {
	return m.Machines.Enter(ctx, func() error {
		unlock, err := m.lock(ctx, progress)
		if err != nil {
			return err
		}
		defer unlock()
		return f()
	})
}

// Exclusive is Locked, and first reads the folder again, as the last command left it.
func (m *Model) Exclusive(ctx context.Context, progress progress.Reporter, f func() error) error {
	return m.Locked(ctx, progress, func() error {
		if err := m.Load(); err != nil {
			return err
		}
		return f()
	})
}
