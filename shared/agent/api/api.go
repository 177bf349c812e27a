// Package api is the direct call to an agent: its messages, its TLS identity
// and its client. Secrets pass this way and no other.
package api

import (
	"net/netip"
	"time"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

// The routes. Those from Proposals on are served by masters alone.
const (
	ViewPath         = "/v1/view"
	LedgerPath       = "/v1/ledger"
	RecordPath       = "/v1/record"
	NewerLedgerPath  = "/v1/newer-ledger"
	SummaryPath      = "/v1/summary"
	LeavePath        = "/v1/leave"
	ActionsPath      = "/v1/actions/"
	ImagesPath       = "/v1/images/"
	ProposalsPath    = "/v1/proposals"
	CertificatesPath = "/v1/certificates"
	SecretsPath      = "/v1/secrets"
	SecretKeyPath    = "/v1/secret-key"
	CordonPath       = "/v1/cordon"
	PromotionPath    = "/v1/promotion"
	VaultPath        = "/v1/vault/"
	CleanedPath      = "/v1/cleaned"
	DeparturePath    = "/v1/departure"
)

// CephPath is where ceph-dev gives a related master its storage.Credential.
const CephPath = "/v1/ceph"

// Limits on calls.
const (
	MaxRequestBytes = 1 << 20
	// MaxOptionsBytes is for operators and masters, whose requests may hold all of a
	// bundle's options. It leaves room for JSON's escapes.
	MaxOptionsBytes = 2 * catalog.MaxManifestBytes
	MaxImageBytes   = 16 << 30
	// RequestsPerSecond holds for each caller, with a burst of RequestBurst.
	RequestsPerSecond = 50
	RequestBurst      = 200
)

// Snapshot is all that a unit knows of its model.
type Snapshot struct {
	relation.Batch
	// Reachable lists the units that answer its gossip.
	Reachable []ledger.Unit `json:"alive"`
}

// Summary is a unit's view in brief, for a caller that asks often whether it has changed.
type Summary struct {
	// Counter is that of the unit's own record.
	Counter uint64         `json:"counter"`
	Removal ledger.Removal `json:"life,omitempty"`
	Ledger  ledger.Version `json:"ledger"`
	// Reachable counts the units that answer its gossip.
	Reachable int `json:"alive"`
}

// Results are what an action yields, by key, as in Juju.
type Results map[string]string

// Event is one line of a task's stream. The last has the outcome.
type Event struct {
	Time    time.Time `json:"time"`
	Log     string    `json:"log,omitempty"`
	Outcome *Outcome  `json:"outcome,omitempty"`
}

// Outcome is how a task ended.
type Outcome struct {
	Results Results `json:"results,omitempty"`
	// Failure is empty if the task succeeded.
	Failure string `json:"failure,omitempty"`
}

// OutcomeOf converts what an action returned.
func OutcomeOf(results Results, err error) Outcome {
	if err != nil {
		return Outcome{Results: results, Failure: err.Error()}
	}
	return Outcome{Results: results}
}

// Purpose is what a certificate is for. The master decides the names in it.
type Purpose string

// The purposes.
const (
	KubeletClient  Purpose = "kubelet-client"
	KubeletServing Purpose = "kubelet-serving"
	Admin          Purpose = "admin"
	MetricsReader  Purpose = "metrics-reader"
	User           Purpose = "user"
)

// CertificateRequest asks a master to sign a key.
type CertificateRequest struct {
	Purpose Purpose `json:"purpose"`
	// PublicKey is in PKIX DER.
	PublicKey []byte `json:"publicKey"`
	// Reader is whom a MetricsReader's certificate is for.
	Reader string `json:"reader,omitempty"`
	// User is whom a User's certificate is for.
	User string `json:"user,omitempty"`
	// TTL, if an operator sets it, is how long the certificate is to last.
	TTL time.Duration `json:"ttl,omitempty"`
}

// Certificate is a master's answer, in PEM.
type Certificate struct {
	Certificate string `json:"certificate"`
	CA          string `json:"ca"`
}

// Secrets are the keys that a cluster was founded with, which every master holds. The ledger says which are still in use.
type Secrets struct {
	// ModelSeed is the private half of the model's first key.
	ModelSeed []byte `json:"modelSeed"`
	// PKI holds the authorities and the service-account key, by their paths
	// under kubeadm's certificate folder.
	PKI map[string][]byte `json:"pki,omitempty"`
	// EncryptionKey encrypts Kubernetes' Secrets in etcd.
	EncryptionKey []byte `json:"encryptionKey,omitempty"`
}

// Cordon asks a master to drain the caller's own node, or to open it again.
type Cordon struct {
	Drain   bool          `json:"drain"`
	Force   bool          `json:"force,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`
	// DeleteEmptyDir lets the drain lose emptyDir data, and no pod that lacks a controller.
	DeleteEmptyDir bool `json:"deleteEmptyDir,omitempty"`
}

// Identity is what an agent's "identify" command prints.
type Identity struct {
	Key      ledger.Key     `json:"key"`
	Hostname string         `json:"hostname"`
	Networks []spec.Network `json:"networks"`
}

// Installation is what an agent's "install" command reads.
type Installation struct {
	Unit      ledger.Unit   `json:"unit"`
	ModelKey  ledger.Key    `json:"modelKey"`
	GossipKey []byte        `json:"gossipKey"`
	Ledger    ledger.Signed `json:"ledger"`
	// ModelSeed goes to the founder alone.
	ModelSeed []byte `json:"modelSeed,omitempty"`
	// Secrets, the values of the secret options, also go to the founder alone.
	Secrets spec.Secrets `json:"secrets,omitempty"`
}

// Peer is an agent to call: where it is, and the key that it must prove.
type Peer struct {
	Unit    ledger.Unit
	Address netip.AddrPort
	Key     ledger.Key
}

// PeerOf locates the holder of a grant.
func PeerOf(g ledger.Grant) Peer { return Peer{Unit: g.Unit, Address: g.API(), Key: g.Key} }
