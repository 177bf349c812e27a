//go:build cluster

package rotation

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/memberlist"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/pki"
	h "coven/test/harness"
)

// use is one way to use a key. It returns the refusal, if there is one.
type use struct {
	try func() error
	// refusal is part of the error that the key gets once it is retired.
	refusal string
}

// oldKeys are the keys that a cluster was founded with, each with a way to use it.
type oldKeys map[string]use

func (keys oldKeys) work(t *testing.T) {
	t.Helper()
	for name, key := range keys {
		if err := key.try(); err != nil {
			t.Errorf("%s does not work: %v", name, err)
		}
	}
}

func (keys oldKeys) areRefused(t *testing.T) {
	t.Helper()
	for _, name := range slices.Sorted(maps.Keys(keys)) {
		err := keys[name].try()
		// Aggregated APIs watch the authorities, and the API server remembers a token for ten seconds.
		for began := time.Now(); err == nil && time.Since(began) < 12*time.Second; err = keys[name].try() {
			time.Sleep(time.Second)
		}
		if err == nil || !strings.Contains(err.Error(), keys[name].refusal) {
			t.Errorf("%s: got %v, want %q", name, err, keys[name].refusal)
		} else {
			t.Logf("%s: %.150v", name, err)
		}
	}
}

// pairOn reads a certificate and its key on a master.
func pairOn(t *testing.T, m *h.Model, master, name string) []tls.Certificate {
	t.Helper()
	text := []byte(m.Sh(t, master, fmt.Sprintf("cd /etc/kubernetes/pki; cat %s.crt %[1]s.key", name)) + "\n")
	pair, err := tls.X509KeyPair(text, text)
	h.Must(t, err)
	return []tls.Certificate{pair}
}

// call makes a request on a new connection. It presents its certificate whatever the server asks for.
func call(ctx context.Context, method, url string, certs []tls.Certificate, header http.Header, body string) ([]byte, error) {
	config := &tls.Config{InsecureSkipVerify: true, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return &append(certs, tls.Certificate{})[0], nil
	}}
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, header)
	resp, err := (&http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}).Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		err = errors.New(resp.Status)
	}
	return answer, err
}

const lastingToken = `{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
	metadata: {name: lasting, annotations: {kubernetes.io/service-account.name: default}}}`

// takeKeys copies the keys, as a thief of a master's disk would have them. master names the one to use them at.
func takeKeys(t *testing.T, m *h.Model, master func() string) oldKeys {
	t.Helper()
	get := func(unit func() string, port int, path string, certs []tls.Certificate, header http.Header) func() error {
		return func() error {
			_, err := call(t.Context(), http.MethodGet, fmt.Sprintf("https://%s:%d%s", m.Unit(t, unit()).Address, port, path), certs, header, "")
			return err
		}
	}
	const unauthorized, self = "401", "/apis/authentication.k8s.io/v1"
	config := m.Kube(t).Config
	admin, err := tls.X509KeyPair(config.CertData, config.KeyData)
	h.Must(t, err)
	m.Apply(t, lastingToken)
	bearer := func(token string) http.Header { return http.Header{"Authorization": {"Bearer " + token}} }
	toKubelets := pairOn(t, m, master(), "apiserver-kubelet-client")
	kubelet, err := tls.X509KeyPair(kubeletCredential(t, m))
	h.Must(t, err)
	keys := oldKeys{
		"a kubeconfig":                 {get(master, catalog.APIServerPort, "/api/v1/nodes", []tls.Certificate{admin}, nil), unauthorized},
		"a kubelet's certificate":      {get(master, catalog.APIServerPort, self, []tls.Certificate{kubelet}, nil), unauthorized},
		"the API server's at a worker": {get(func() string { return "worker/0" }, 10250, "/pods", toKubelets, nil), unauthorized},
		"the front proxy's": {
			get(master, catalog.APIServerPort, self, pairOn(t, m, master(), "front-proxy-client"), http.Header{"X-Remote-User": {"someone"}}), unauthorized,
		},
		"a client of etcd":      {get(master, catalog.EtcdClientPort, "/health", pairOn(t, m, master(), "apiserver-etcd-client"), nil), "unknown certificate authority"},
		"a peer of etcd":        etcdPeer(t, m, master),
		"a token":               {get(master, catalog.APIServerPort, self, nil, bearer(m.Kubectl(t, "create", "token", "default", "--duration=24h"))), unauthorized},
		"a Secret's token":      {get(master, catalog.APIServerPort, self, nil, bearer(tokenOfSecret(t, m))), unauthorized},
		"the key of Secrets":    secretsKey(t, m, master),
		"the gossip key":        gossipKey(t, m),
		"a published authority": publishedAuthorities(t, m, master()),
	}
	return keys
}

// etcdPeer calls from loopback, since etcd also wants the caller's address in a peer's certificate.
func etcdPeer(t *testing.T, m *h.Model, master func() string) use {
	pair := m.Sh(t, master(), "cd /etc/kubernetes/pki/etcd; cat peer.crt peer.key")
	return use{refusal: "unknown ca", try: func() error {
		script := fmt.Sprintf("cat >/root/peer.pem; curl -fsSk --max-time 5 --interface 127.0.0.1 --cert /root/peer.pem https://%s:%d/members", m.Unit(t, master()).Address, catalog.EtcdPeerPort)
		return m.Try(strings.NewReader(pair), h.Exec(master(), "sh", "-ec", script)...).Err()
	}}
}

func kubeletCredential(t *testing.T, m *h.Model) (cert, key []byte) {
	t.Helper()
	var stored struct{ Data pki.Credential }
	h.Must(t, json.Unmarshal([]byte(m.Sh(t, "worker/0", "cat "+api.StateDir(catalog.Worker)+"/credentials/kubelet-client.json")), &stored))
	return []byte(stored.Data.Certificate), []byte(stored.Data.Key)
}

func tokenOfSecret(t *testing.T, m *h.Model) (token string) {
	t.Helper()
	h.Eventually(t, func() error {
		s, err := m.Kube(t).CoreV1().Secrets("default").Get(t.Context(), "lasting", metav1.GetOptions{})
		if err != nil {
			return err
		}
		token = string(s.Data["token"])
		return h.Is("the Secret has a token", token != "", true)
	})
	return token
}

// publishedAuthorities stands for every aggregated API, since they trust what this ConfigMap lists.
func publishedAuthorities(t *testing.T, m *h.Model, master string) use {
	old := []string{m.Sh(t, master, "cat /etc/kubernetes/pki/ca.crt"), m.Sh(t, master, "cat /etc/kubernetes/pki/front-proxy-ca.crt")}
	return use{refusal: "not listed", try: func() error {
		listed := m.Kubectl(t, "get", "configmap", "-n", "kube-system", "extension-apiserver-authentication", "-o", "jsonpath={.data.*}")
		if slices.ContainsFunc(old, func(ca string) bool { return strings.Contains(listed, ca) }) {
			return nil
		}
		return errors.New("not listed")
	}}
}

// etcdCall calls etcd's JSON gateway with the master's present certificate.
func etcdCall[Out any](t *testing.T, m *h.Model, master, method string, in map[string][]byte) (out Out) {
	t.Helper()
	body, err := json.Marshal(in)
	h.Must(t, err)
	url := fmt.Sprintf("https://%s:%d/v3/kv/%s", m.Unit(t, master).Address, catalog.EtcdClientPort, method)
	answer, err := call(t.Context(), http.MethodPost, url, pairOn(t, m, master, "apiserver-etcd-client"), nil, string(body))
	h.Must(t, err)
	h.Must(t, json.Unmarshal(answer, &out))
	return out
}

type stored struct{ KVs []struct{ Key, Value []byte } }

// secretsKey puts a Secret that the old key encrypted back into etcd, and has the API read it.
func secretsKey(t *testing.T, m *h.Model, master func() string) use {
	m.Kubectl(t, "create", "secret", "generic", "precious", "--from-literal=word=swordfish")
	key := []byte("/registry/secrets/default/precious")
	read := func() []byte {
		return etcdCall[stored](t, m, master(), "range", map[string][]byte{"key": key}).KVs[0].Value
	}
	write := func(value []byte) {
		etcdCall[struct{}](t, m, master(), "put", map[string][]byte{"key": key, "value": value})
	}
	old := read()
	return use{refusal: "no matching", try: func() error {
		defer write(read())
		write(old)
		return m.Try(nil, "kubectl", "--", "get", "secret", "precious").Err()
	}}
}

// secretsAreRewritten checks that all Secrets are under one key, which is not the first, and read as they did.
func secretsAreRewritten(t *testing.T, m *h.Model, master string) {
	t.Helper()
	all := etcdCall[stored](t, m, master, "range", map[string][]byte{"key": []byte("/registry/secrets/"), "range_end": []byte("/registry/secrets0")})
	names := map[string]bool{}
	for _, kv := range all.KVs {
		names[strings.SplitN(string(kv.Value), ":", 6)[4]] = true
	}
	if len(names) != 1 || names["coven"] {
		t.Errorf("the Secrets are under the keys %v", names)
	}
	h.Equal(t, "the Secret", m.Kubectl(t, "get", "secret", "precious", "-o", "go-template={{.data.word | base64decode}}"), "swordfish")
	m.Kubectl(t, "auth", "whoami", "--token", tokenOfSecret(t, m))
}

// gossipKey joins the pool at a worker.
func gossipKey(t *testing.T, m *h.Model) use {
	state, gateway := stateOf(t, m), m.Gateway(t)
	return use{refusal: "decrypt", try: func() error {
		c := memberlist.DefaultLANConfig()
		c.Name, c.BindAddr, c.BindPort, c.AdvertiseAddr = fmt.Sprint("guest/", time.Now().Unix()), gateway, 0, gateway
		c.Label, c.SecretKey, c.Logger = state.ModelKey.String()[:16], state.GossipKey, log.New(io.Discard, "", 0)
		list, err := memberlist.Create(c)
		h.Must(t, err)
		defer func() { h.Must(t, errors.Join(list.Leave(5*time.Second), list.Shutdown())) }()
		g, _ := viewOf(t, m).Grant("worker/0")
		_, err = list.Join([]string{g.Gossip().String()})
		return err
	}}
}

// firstModelKey reads the key that signed the ledgers until the first rotation.
func firstModelKey(t *testing.T, m *h.Model, master string) ed25519.PrivateKey {
	t.Helper()
	var secrets struct{ Data api.Secrets }
	h.Must(t, json.Unmarshal([]byte(m.Sh(t, master, "cat "+api.StateDir(catalog.Master)+"/secrets.json")), &secrets))
	return ed25519.NewKeyFromSeed(secrets.Data.ModelSeed)
}

// modelKeyIsRefused offers every unit that runs later ledgers that the old key signed: directly, and through a successor of its own choosing.
func modelKeyIsRefused(t *testing.T, m *h.Model, old ed25519.PrivateKey, off ...ledger.Unit) {
	t.Helper()
	client, err := api.NewClient(ed25519.NewKeyFromSeed(stateOf(t, m).OperatorSeed), netip.Addr{})
	h.Must(t, err)
	l := viewOf(t, m).Ledger
	l.Version.Epoch++
	other := ed25519.NewKeyFromSeed(pki.RandomBytes(ed25519.SeedSize))
	link, err := ledger.Successor(old, ledger.KeyOf(other))
	h.Must(t, err)
	for i, key := range []ed25519.PrivateKey{old, other} {
		l.Keys.Signers = ledger.Signers{link}[:i]
		signed, err := l.Sign(key)
		h.Must(t, err)
		for _, g := range l.Select(func(g ledger.Grant) bool { return !slices.Contains(off, g.Unit) }) {
			h.Contains(t, fmt.Sprint(client.OfferLedger(t.Context(), api.PeerOf(g), signed)), ledger.ErrRetiredKey.Error())
		}
	}
}
