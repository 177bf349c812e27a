package rotation

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"maps"
	"slices"
	"testing"
	"time"

	"coven/master-agent/internal/authority"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/test/sample"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type vault spec.Secrets

func (v vault) Put(s spec.Secrets) error { maps.Copy(v, s); return nil }

func (v vault) get(ref spec.SecretRef) (string, bool) { value, held := v[ref]; return value, held }

// model is a leader with real keys, and units that follow each step at once unless they are off.
type model struct {
	t     *testing.T
	view  relation.View
	vault vault
	maker secrets.Maker
	now   time.Time
	off   []ledger.Unit
	// restarts counts the replacements of the add-ons' pods.
	restarts int
	// states has every step that the keys went through.
	states []ledger.KeyState
}

func newModel(t *testing.T) *model {
	m := &model{t: t, vault: vault{}, now: time.Now(), states: []ledger.KeyState{{}}}
	m.view = relation.View{Ledger: sample.Ledger(t), Records: map[ledger.Unit]relation.Record{}}
	ring := authority.Keyring{Founding: foundingKeys(), Vault: m.vault.get}
	m.view.Cluster = ledger.Identity{ID: ledger.NewClusterID(string(ring.Founding.PKI["ca.crt"])), EtcdID: 1}
	m.maker = secrets.Maker{Keyring: ring, Store: m.vault, Spec: func() spec.Spec { return m.view.Spec }}
	m.follow()
	return m
}

func foundingKeys() api.Secrets {
	s := api.Secrets{ModelSeed: sample.Private("model").Seed(), PKI: map[string][]byte{}}
	s.EncryptionKey = must(base64.StdEncoding.DecodeString(must(authority.NewKey(catalog.SecretsKey, 0))))
	for kind, name := range map[catalog.KeyKind]string{catalog.KubernetesCA: "ca", catalog.EtcdCA: "etcd/ca", catalog.FrontProxyCA: "front-proxy-ca"} {
		cert, key := pem.Decode([]byte(must(authority.NewKey(kind, 3000*time.Hour))))
		s.PKI[name+".crt"], s.PKI[name+".key"] = pem.EncodeToMemory(cert), key
	}
	tokens := vault{"key": must(authority.NewKey(catalog.ServiceAccountKey, 0))}
	state := ledger.KeyState{Keys: map[catalog.KeyKind]ledger.KeyUse{catalog.ServiceAccountKey: {Use: "key"}}}
	s.PKI = must(authority.Keyring{Founding: s, Vault: tokens.get}.At(state)).Signing
	return s
}

func (m *model) View() relation.View { return m.view }

// Commit signs and opens each ledger, as etcd and gossip would have it.
func (m *model) Commit(_ context.Context, change ledger.Change) error {
	next, err := change(m.view.Ledger)
	if err != nil {
		return err
	}
	m.view.Ledger = must(ledger.Open(sample.Public("model"), must(m.maker.SignLedger(next))))
	if now := m.view.Keys.Now; now.Step != m.states[len(m.states)-1].Step {
		m.states = append(m.states, now)
	}
	return nil
}

func (m *model) Switch(context.Context, ledger.KeyState, ledger.Rotation) error  { return nil }
func (m *model) Retire(context.Context, ledger.KeyState, catalog.KeyKinds) error { return nil }

func (m *model) RestartAddons(context.Context, ledger.KeyState, time.Time) error {
	m.restarts++
	return nil
}

func (m *model) lost(unit ledger.Unit) bool { return slices.Contains(m.off, unit) }

// follow has the units that are on take the present step.
func (m *model) follow() {
	step := m.view.Keys.Now.Step
	for _, g := range m.view.Select(func(g ledger.Grant) bool { return !m.lost(g.Unit) }) {
		r := relation.Record{Status: relation.Status{State: relation.Active}, Applied: relation.Applied{Revision: 1}, Keys: &relation.KeysBag{Step: step, PodsAt: step}}
		if g.Role.IsNode() {
			r.Rollout = &relation.RolloutBag{Running: ledger.Setup{Revision: 1, Keys: step}, Serving: step, Healthy: true}
		}
		m.view.Records[g.Unit] = r
	}
}

func (m *model) begin(r ledger.Rotation) {
	m.t.Helper()
	sample.Check(m.t, m.Commit(m.t.Context(), func(l ledger.Ledger) (ledger.Ledger, error) { return ledger.BeginRotation(l, r) }))
}

func (m *model) round() relation.KeysWait {
	m.t.Helper()
	r := Rotator{Ledger: m, Keys: m.maker, Cluster: m, Change: func(_ string, do func() error) error { return do() }, Now: func() time.Time { return m.now }}
	waits, err := r.Advance(m.t.Context(), m.lost)
	sample.Check(m.t, err)
	return waits
}

// runTo takes rounds, a minute apart, until the rotation has just reached a stage. The empty stage is its end.
func (m *model) runTo(stage ledger.Stage) (waits relation.KeysWait) {
	m.t.Helper()
	for range 20 {
		if r := m.view.Keys.Rotation; r == nil || r.Stage == stage {
			return relation.KeysWait{}
		}
		m.follow()
		waits, m.now = m.round(), m.now.Add(time.Minute)
	}
	return waits
}

func (m *model) rotate(kinds ...catalog.KeyKind) {
	m.t.Helper()
	m.begin(ledger.Rotation{Kinds: kinds})
	if waits := m.runTo(""); m.view.Keys.Rotation != nil {
		m.t.Fatalf("the rotation does not end: %+v", waits)
	}
}
