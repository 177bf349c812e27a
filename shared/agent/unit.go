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
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/dump"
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

// Identity is who a unit is in its model. Components are wired before the unit's
// state is loaded, so they keep a pointer to it and read it when they run.
type Identity struct {
	Name ledger.Unit
	// Client calls other agents with the unit's key, from its granted address.
	Client *api.Client

	key       ed25519.PrivateKey
	modelKey  ledger.Key
	gossipKey []byte
}

// Unit holds the components that every agent has. A role takes the ones that it needs.
type Unit struct {
	Identity
	Role     catalog.Role
	Settings Settings
	Log      *slog.Logger
	Metrics  *Metrics
	// Redactor removes secrets from text that may quote a failing program.
	Redactor dump.MessageRedactor

	Replica     *Replica
	Vault       *Vault
	Credentials *Credentials
	Services    *Services
	Packages    *Packages
	Jobs        *Jobs
	// Reachable lists the units that answer gossip. Only the daemon sets it.
	Reachable func() []ledger.Unit

	level   slog.LevelVar
	wake    chan struct{}
	strays  strayCallers
	stopped atomic.Pointer[relation.Status]
	// published is the last record of this run of the agent. The store may hold one from an earlier run.
	published atomic.Pointer[relation.Record]
}

type enrolment struct {
	Unit      ledger.Unit `json:"unit"`
	ModelKey  ledger.Key  `json:"modelKey"`
	GossipKey []byte      `json:"gossipKey"`
}

// NewUnit makes the components of a role's unit. It reads nothing from the machine.
func NewUnit(role catalog.Role) *Unit {
	u := &Unit{Role: role, Metrics: newMetrics(), wake: make(chan struct{}, 1)}
	u.Replica = &Replica{self: &u.Identity, dir: u.Path(), wake: u.Wake}
	u.Vault = &Vault{self: &u.Identity, dir: u.Path("vault"), secretsFile: u.Path(SecretsFile)}
	u.Credentials = &Credentials{dir: u.Path("credentials"), isNode: role.IsNode(), metrics: u.Metrics, wake: u.Wake}
	u.Services = &Services{Role: role, Systemd: new(host.Systemd)}
	u.Packages = &Packages{tasks: u.Services.Systemd, name: fmt.Sprintf("coven-%s-packages", role), dir: host.RunDir, wake: u.Wake}
	u.Jobs = &Jobs{wake: u.Wake}
	u.Log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{
		Level: &u.level,
		// The journal adds its own timestamp.
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		},
	}))
	return u
}

// Path returns the path of a file in the unit's state folder.
func (u *Unit) Path(name ...string) string {
	return filepath.Join(append([]string{api.StateDir(u.Role)}, name...)...)
}

// Wake has the phases run again soon.
func (u *Unit) Wake() { waiting.Nudge(u.wake) }

// Stopped is the status of the step that ended the daemon's last pass early. It is zero if every step ran.
func (u *Unit) Stopped() relation.Status { return *cmp.Or(u.stopped.Load(), new(relation.Status)) }

// GossipKey returns the gossip key that the unit was installed with. It is in use until the first rotation; later ones are in the vault.
func (u *Unit) GossipKey() []byte { return u.gossipKey }

// Lock waits until no other pass runs, in any process, and blocks others until unlock is called.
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
	if err := u.Replica.load(u.Log); err != nil {
		return err
	}
	u.Client, err = api.NewClient(u.key, u.Replica.Grant().Address)
	return err
}
