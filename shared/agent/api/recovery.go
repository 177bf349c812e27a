package api

import (
	"context"
	"io"
	"net/http"
	"net/netip"
	"time"

	"coven/shared/catalog"
	"coven/shared/ledger"
)

// The masters' routes for saving a model and for sharing it.
const (
	BackupPath        = "/v1/backup"
	StoredBackupsPath = "/v1/backups"
	OperatorsPath     = "/v1/operators"
)

// The subcommands of master-agent that read a request on standard input and print the answer.
const (
	RestoreCommand = "restore"
	AdmitCommand   = "admit-operator"
)

// RejoinCommand is the subcommand of every agent that reads a restore's ledger on standard input, and prints the version that it then holds.
const RejoinCommand = "rejoin"

// The results of the action that sends a backup to the destination.
const (
	ResultURL     = "url"
	ResultWarning = "warning"
)

// The results of the rotate action.
const (
	ResultKeys = "keys"
	ResultPlan = "plan"
)

// StoredFile is a file at a backup's destination.
type StoredFile struct {
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
}

// StoreAccess is the way to an S3 store. Each field has the text of its option.
type StoreAccess struct {
	Credentials string   `json:"credentials,omitempty"`
	CA          string   `json:"ca,omitempty"`
	HTTPProxy   string   `json:"httpProxy,omitempty"`
	HTTPSProxy  string   `json:"httpsProxy,omitempty"`
	NoProxy     []string `json:"noProxy,omitempty"`
}

// BackupSource tells a master where a backup is, and gives it one of three kinds of key.
type BackupSource struct {
	// Location is a backup, or a destination whose newest backup is meant.
	Location   catalog.Location `json:"location"`
	Store      StoreAccess      `json:"store,omitzero"`
	Passphrase string           `json:"passphrase,omitempty"`
	Identities string           `json:"identities,omitempty"`
	FileKey    []byte           `json:"fileKey,omitempty"`
}

// RestoreOrder is what "master-agent restore" reads, on a machine that is to be
// the first master after all were lost.
type RestoreOrder struct {
	Backup BackupSource `json:"backup"`
	// Snapshot is the path of a snapshot of etcd to use in place of the backup's.
	Snapshot string `json:"snapshot,omitempty"`
	// Unit is this machine's unit. Admit has the enrolments of all new units, including this one.
	Unit  ledger.Unit        `json:"unit"`
	Admit []ledger.Enrolment `json:"admit"`
	// Lost are revoked along with all the old masters.
	Lost []ledger.Unit `json:"lost,omitempty"`
	// ModelKey, unless zero, makes the restore refuse the backup of any other model.
	ModelKey ledger.Key `json:"modelKey,omitzero"`
	// Known is the newest ledger that the front end has, if any.
	Known ledger.Signed `json:"known,omitempty"`
	// Machines are asked for a newer ledger, besides those that the ledgers name.
	Machines []netip.Addr `json:"machines,omitempty"`
	// Operator is the key of the coven command, which is added. Juju has none.
	Operator ledger.Key `json:"operator,omitzero"`
	// GossipKey, if set, replaces the backup's, and so cuts off every old unit.
	GossipKey []byte `json:"gossipKey,omitempty"`
	// Subnets are those of the new machines, if their provider made their network. The virtual addresses move there.
	Subnets []netip.Prefix `json:"subnets,omitempty"`
}

// Restored is what "master-agent restore" prints.
type Restored struct {
	Ledger ledger.Signed `json:"ledger"`
	// Notes tell the operator what could not be kept.
	Notes []string `json:"notes,omitempty"`
	// Backup is the path or URL of the backup that was used.
	Backup string `json:"backup,omitempty"`
}

// Handover is what an operator needs, besides their own key, to work on a model.
type Handover struct {
	ModelKey  ledger.Key    `json:"modelKey"`
	GossipKey []byte        `json:"gossipKey"`
	Ledger    ledger.Signed `json:"ledger"`
}

// ChangeOperators has a master commit the change.
func (c *Client) ChangeOperators(ctx context.Context, master Peer, change ledger.OperatorChange) (Handover, error) {
	return callWithin[Handover](ctx, callTimeout+EffectTimeout, c, master, http.MethodPost, OperatorsPath, change)
}

// Backup has a master send a backup that is not encrypted yet.
func (c *Client) Backup(ctx context.Context, master Peer) (io.ReadCloser, error) {
	return c.Open(ctx, master, http.MethodGet, BackupPath, nil)
}

// storeTimeout leaves a master time to say why its store does not answer.
const storeTimeout = 75 * time.Second

// StoredBackups has a master list the scheduled backups at the destination.
func (c *Client) StoredBackups(ctx context.Context, master Peer) ([]StoredFile, error) {
	return callWithin[[]StoredFile](ctx, storeTimeout, c, master, http.MethodGet, StoredBackupsPath, nil)
}

// LedgerAt asks whichever agent is at an address for its ledger. The agent's key
// is not checked, since a ledger's signature is its proof.
func (c *Client) LedgerAt(ctx context.Context, address netip.AddrPort) (ledger.Signed, error) {
	peer := Peer{Unit: ledger.Unit(address.String()), Address: address}
	anyKey := tlsConfig(c.cert, func(ledger.Key) error { return nil })
	transport := &http.Transport{DialContext: c.dial, TLSClientConfig: anyKey, DisableKeepAlives: true}
	return (&Client{peers: map[Peer]*http.Client{peer: {Transport: transport}}}).Ledger(ctx, peer)
}
