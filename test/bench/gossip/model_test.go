package gossip

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
)

const masters = 3

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func private[S ~string](name S) ed25519.PrivateKey {
	seed := sha256.Sum256([]byte(name))
	return ed25519.NewKeyFromSeed(seed[:])
}

// model writes what masters and workers would, and remembers the newest of it.
// Units are numbered as the ledger's grants, so the masters come first.
type model struct {
	t        *testing.T
	key      ledger.Key
	ledger   ledger.Ledger
	counters map[ledger.Unit]uint64
	newest   relation.Batch
}

func newModel(t *testing.T, size int) *model {
	s := spec.Spec{
		Payload: fmt.Sprintf("%x", sha256.Sum256([]byte("payload"))),
		Applications: map[string]spec.Application{
			"master": {Role: catalog.Master, Options: spec.Options{catalog.OptPodCIDR: "10.32.0.0/11"}},
			"worker": {Role: catalog.Worker},
		},
		Relations: []spec.Relation{{Endpoint: catalog.KubeControl, Provider: "master", Requirer: "worker"}},
	}
	var units []ledger.Enrolment
	for i := range size {
		u := ledger.NewUnit("worker", i-masters)
		if i < masters {
			u = ledger.NewUnit("master", i)
		}
		units = append(units, ledger.Enrolment{
			Unit: u, Key: ledger.KeyOf(private(u)), Machine: fmt.Sprint(i), Node: fmt.Sprintf("prod-node-%04d", i),
			Address: netip.AddrFrom4([4]byte{172, 16, byte(i / 250), byte(1 + i%250)}),
		})
	}
	l, err := ledger.New("prod", s.Complete(), ledger.KeyOf(private("operator")), units, size)
	check(t, err)
	m := &model{t: t, key: ledger.KeyOf(private("model")), ledger: l, counters: map[ledger.Unit]uint64{}}
	m.nextLedger()
	m.newest.Records = make([]ledger.Signed, size)
	for i := range size {
		m.nextRecord(i)
	}
	return m
}

// nextLedger reserves a unit's number, as add-unit does first.
func (m *model) nextLedger() ledger.Signed {
	var err error
	m.ledger, err = ledger.Apply(m.ledger, ledger.Proposal{Reserve: &ledger.Reservation{App: "worker", Units: 1, Machines: 1}})
	check(m.t, err)
	m.newest.Ledger, err = m.ledger.Sign(private("model"))
	check(m.t, err)
	return m.newest.Ledger
}

// nextRecord has the fields of a settled node's record.
func (m *model) nextRecord(i int) ledger.Signed {
	g, s := m.ledger.Grants[i], m.ledger.Spec
	m.counters[g.Unit] += uint64(1 + i%3)
	r := relation.Record{
		Unit: g.Unit, Key: g.Key, Granted: g.Since, Counter: m.counters[g.Unit],
		Status:  relation.Status{State: relation.Active, Message: "Ready", Since: time.Now().UTC().Truncate(time.Second)},
		Applied: relation.Applied{Revision: s.Revision, Agent: "v1.0.0", Kubernetes: "v1.37.0"},
		CNI:     &relation.CNIBag{Subnet: g.Subnet, Address: g.Address, MTU: 1450},
		Rollout: &relation.RolloutBag{Running: ledger.SetupOf(s), Healthy: true, Staged: s.Payload, Assessed: s.Revision},
	}
	if g.Role == catalog.Master {
		// Noise of the size of an RSA-2048 authority's certificate.
		der := make([]byte, 780)
		_, err := rand.NewChaCha8(m.key).Read(der)
		check(m.t, err)
		ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
		r.Peers = &relation.PeersBag{Cluster: ledger.Identity{ID: ledger.NewClusterID(string(ca)), EtcdID: 1 << 63}, Address: g.Address, Etcd: relation.Voter}
		r.Control = &relation.ControlBag{APIEndpoint: g.APIServer(), CA: string(ca), DNSAddress: s.Cluster().ServiceRanges.First().Addr().Next(), DNSDomain: "cluster.local"}
	}
	signed, err := r.Sign(m.key, private(g.Unit))
	check(m.t, err)
	m.newest.Records[i] = signed
	return signed
}

// load makes a store as an agent does from its disk, with every signature checked.
func (m *model) load() *relation.Store {
	store, err := relation.NewStore(m.key, bytes.Clone(m.newest.Ledger))
	check(m.t, err)
	for _, r := range m.newest.Records {
		check(m.t, store.MergeRecord(bytes.Clone(r)))
	}
	return store
}
