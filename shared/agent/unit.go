package agent

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/dump"
	"coven/shared/format"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/waiting"
)

// The files of a unit's state folder.
const (
	keyFile       = "key.json"
	enrolmentFile = api.EnrolmentFile
	ledgerFile    = "ledger.json"
	recordFile    = "record.json"
	peersFile     = "peers.json"
	// SecretsFile holds a master's api.Secrets.
	SecretsFile = "secrets.json"
)

// Unit is an agent's identity and all that it knows.
type Unit struct {
	Role     catalog.Role
	Settings Settings
	Log      *slog.Logger
	Systemd  Systemd
	Metrics  *Metrics
	// Redactor is for words that may quote a failing program.
	Redactor dump.MessageRedactor

	// These are set once the state is loaded.
	Name   ledger.Unit
	Store  *relation.Store
	Client *api.Client
	// Alive lists the units that answer gossip. Only the daemon sets it.
	Alive func() []ledger.Unit

	key       ed25519.PrivateKey
	modelKey  ledger.Key
	gossipKey []byte
	level     slog.LevelVar
	wake      chan struct{}
	copies    sightings
	saving    sync.Mutex
	stopped   atomic.Pointer[relation.Status]
	// published is the last record of this run of the agent. The store may hold one from an earlier run.
	published atomic.Pointer[relation.Record]
	// caughtUp is set once other units have been asked for a newer ledger.
	caughtUp atomic.Bool
	// chores end with life, which is the daemon's.
	chores sync.WaitGroup
	life   context.Context
	apt    *installer
}

type enrolment struct {
	Unit      ledger.Unit `json:"unit"`
	ModelKey  ledger.Key  `json:"modelKey"`
	GossipKey []byte      `json:"gossipKey"`
}

func newUnit(role catalog.Role) *Unit {
	u := &Unit{Role: role, Systemd: new(host.Systemd), Metrics: NewMetrics(), wake: make(chan struct{}, 1)}
	u.Log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{
		Level: &u.level,
		// The journal has the time.
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		},
	}))
	return u
}

// Path is the place of a file in the unit's state folder.
func (u *Unit) Path(name ...string) string {
	return filepath.Join(append([]string{api.StateDir(u.Role)}, name...)...)
}

// Wake has the phases run again soon.
func (u *Unit) Wake() { waiting.Nudge(u.wake) }

// View is the unit's present copy of the ledger and the records.
func (u *Unit) View() relation.View { return u.Store.View() }

// Grant is the unit's own grant; it is zero once the unit is removed.
func (u *Unit) Grant() ledger.Grant {
	g, _ := u.Store.Ledger().Grant(u.Name)
	return g
}

// Stopped is where the daemon's last pass stopped short; it is zero if that ran to its end.
func (u *Unit) Stopped() relation.Status { return *cmp.Or(u.stopped.Load(), new(relation.Status)) }

// GossipKey is the model's, which a backup and a new operator need.
func (u *Unit) GossipKey() []byte { return u.gossipKey }

// Lock keeps other passes, of any process, off the machine until unlock.
func (u *Unit) Lock(ctx context.Context) (unlock func(), err error) {
	if err := os.MkdirAll(host.RunDir, 0o755); err != nil {
		return nil, fmt.Errorf("cannot lock the machine: %w", err)
	}
	lock := flock.New(filepath.Join(host.RunDir, string(u.Role)+".lock"))
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return nil, fmt.Errorf("cannot lock the machine: %w", err)
	}
	// Closing the file frees the lock, whatever Unlock reports.
	return func() { _ = lock.Unlock() }, nil
}

func (u *Unit) loadKey() error {
	seed, err := host.Load[[]byte](u.Path(keyFile))
	if err == nil && len(seed) != ed25519.SeedSize {
		err = fmt.Errorf("cannot read %s: it is damaged", u.Path(keyFile))
	}
	if err != nil {
		return err
	}
	u.key = ed25519.NewKeyFromSeed(seed)
	return nil
}

// load reads the unit's state. It needs no peer.
func (u *Unit) load() error {
	if err := host.CheckVersions(u.Path(), "*.json", "*/*.json"); err != nil {
		return err
	}
	e, err := host.Load[enrolment](u.Path(enrolmentFile))
	if err = errors.Join(err, u.loadKey()); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("this machine holds no whole %s unit in %s; if it was wiped, remove its unit with --force and add a new one", u.Role, u.Path())
	} else if err != nil {
		return err
	}
	u.Name, u.modelKey, u.gossipKey = e.Unit, e.ModelKey, e.GossipKey
	signed, err := host.Load[ledger.Signed](u.Path(ledgerFile))
	if err == nil {
		if u.Store, err = relation.NewStore(e.ModelKey, signed); err != nil {
			err = fmt.Errorf("cannot read %s: %w", u.Path(ledgerFile), err)
		}
	}
	if errors.Is(err, format.ErrNewer) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w: %w", errLedgerLost, err)
	}
	if g, ok := u.Store.Ledger().Grant(u.Name); ok && g.Key != ledger.KeyOf(u.key) {
		return fmt.Errorf("%s was granted to another key; remove it with --force and add a new unit", u.Name)
	}
	for _, name := range []string{recordFile, peersFile} {
		records, err := host.LoadOptional[[]ledger.Signed](u.Path(name))
		if err == nil {
			err = u.Store.Merge(relation.Batch{Records: records})
		}
		if errors.Is(err, format.ErrNewer) {
			return fmt.Errorf("cannot use %s: %w", u.Path(name), err)
		}
		// Records come back by gossip, so their loss is no reason to stop.
		if err != nil && !errors.Is(err, relation.ErrNoGrant) {
			u.Log.Warn("stored records are lost", "error", err)
		}
	}
	u.Client, err = api.NewClient(u.key, u.Grant().Address)
	return err
}

// Accept takes a ledger, and has it on disk before it returns.
func (u *Unit) Accept(signed ledger.Signed) error {
	if err := u.Store.MergeLedger(signed); err != nil {
		return err
	}
	return u.saveLedger()
}

// Learn is Accept for a caller to whom a failed write is no error: the ledger is
// committed all the same. The next pass writes it again, and reports the disk.
func (u *Unit) Learn(signed ledger.Signed) error {
	err := u.Store.MergeLedger(signed)
	if err == nil && u.saveLedger() != nil {
		u.Wake()
	}
	return err
}

// saveLedger reads and writes under one lock, so that an older ledger never
// lands on a newer.
func (u *Unit) saveLedger() error {
	u.saving.Lock()
	defer u.saving.Unlock()
	return host.Save(u.Path(ledgerFile), u.Store.SignedLedger())
}

func (u *Unit) savePeers() error {
	return host.Save(u.Path(peersFile), u.Store.Since(relation.Digest{}).Records)
}
