//go:build cluster

package cluster

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"

	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/pki"
	"coven/shared/relation"
	h "coven/test/harness"
)

// asWorkerRole makes the test binary, on a worker's machine, use that worker's keys.
const asWorkerRole = "as-worker"

type workerState struct {
	key    ed25519.PrivateKey
	ledger ledger.Ledger
	self   ledger.Grant
}

// peek reads some of a stored file's fields, where host.Load insists on them all.
func peek[T any](path string) (T, error) {
	var stored struct{ Data T }
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &stored)
	}
	return stored.Data, err
}

func loadWorker() (w workerState, err error) {
	const dir = "/var/lib/coven/worker/"
	seed, seedErr := host.Load[[]byte](dir + "key.json")
	enrolment, enrolmentErr := peek[struct{ ModelKey ledger.Key }](dir + "enrolment.json")
	signed, ledgerErr := host.Load[ledger.Signed](dir + "ledger.json")
	if err := errors.Join(seedErr, enrolmentErr, ledgerErr); err != nil {
		return w, err
	}
	w.key = ed25519.NewKeyFromSeed(seed)
	w.ledger, err = ledger.Open(enrolment.ModelKey, signed)
	w.self, _ = w.ledger.Holder(ledger.KeyOf(w.key))
	return w, err
}

// callAsWorker makes each call that a worker is not entitled to, and prints the answers.
func callAsWorker() error {
	ctx := context.Background()
	w, err := loadWorker()
	if err != nil {
		return err
	}
	client, err := api.NewClient(w.key, w.self.Address)
	if err != nil {
		return err
	}
	_, strangerKey, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	stranger, err := api.NewClient(strangerKey, netip.Addr{})
	if err != nil {
		return err
	}
	master, signer := api.PeerOf(w.ledger.Masters()[0]), client.Signer(relation.View{Ledger: w.ledger})
	other, _ := w.ledger.Grant("worker/1")
	report := func(what string, err error) { fmt.Printf("%s: %v\n", what, err) }

	_, err = stranger.Ledger(ctx, master)
	report("stranger", err)
	_, err = client.Secrets(ctx, master)
	report("secrets", err)
	_, err = client.Propose(ctx, master, ledger.Proposal{Reserve: &ledger.Reservation{App: "master", Units: 1}})
	report("proposal", err)
	_, err = client.Promote(ctx, master)
	report("promotion", err)
	_, err = client.Action(ctx, api.PeerOf(other), catalog.ActRestart, nil, func(api.Event) {})
	report("action", err)
	_, err = signer.NewCredential(ctx, api.Admin)
	report("admin", err)
	own, err := signer.NewCredential(ctx, api.KubeletClient)
	if err != nil {
		return err
	}
	cert, err := pki.Parse(own.Certificate)
	if err != nil {
		return err
	}
	fmt.Println("name:", cert.Subject.CommonName)
	_, err = client.Open(ctx, master, http.MethodPost, api.CertificatesPath, strings.NewReader(`{"purpose": "`+strings.Repeat("x", api.MaxRequestBytes)))
	report("size", err)
	report("rate", flood(ctx, client, master))
	return nil
}

func flood(ctx context.Context, client *api.Client, master api.Peer) error {
	for range 10 * api.RequestBurst {
		if _, err := client.Ledger(ctx, master); err != nil {
			return err
		}
	}
	return nil
}

// asKubelet calls the API with a kubeconfig's credentials, from a node.
func asKubelet(kubeconfig, method, path, body string) string {
	return fmt.Sprintf(`field() { sed -n "s/.*$1: //p" %s | base64 -d; }
		field client-certificate-data >/tmp/crt; field client-key-data >/tmp/key
		curl -sS --cacert /etc/kubernetes/pki/ca.crt --cert /tmp/crt --key /tmp/key -H 'Content-Type: application/json' \
			-X %s -d '%s' https://127.0.0.1:6444%s`, kubeconfig, method, body, path)
}

func registration(node string) string {
	return `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "` + node + `"}}`
}

func workerStaysInGrant(t *testing.T, m *h.Model) {
	self, err := os.Open("/proc/self/exe")
	h.Must(t, err)
	defer self.Close()
	h.Must(t, m.Try(self, h.Exec("worker/0", "install", "/dev/stdin", "/tmp/test")...).Err())
	out := m.Sh(t, "worker/0", "/tmp/test "+asWorkerRole)
	const refused = ": the caller is not entitled"
	h.Contains(t, out, "stranger: cannot reach master/0", "secrets"+refused, "proposal"+refused, "promotion"+refused, "action"+refused,
		"admin: a worker unit is not entitled", "name: system:node:worker-0\n", "size: the request is over the limit", "rate: the limit of 50 requests a second")

	const kubeconfig = "/etc/kubernetes/kubelet.conf"
	h.Contains(t, m.Sh(t, "worker/0", asKubelet(kubeconfig, "GET", "/api/v1/nodes/worker-0", "")), `"kind": "Node"`)
	h.Contains(t, m.Sh(t, "worker/0", asKubelet(kubeconfig, "POST", "/api/v1/nodes", registration("worker-9"))), `"reason": "Forbidden"`)
	h.Contains(t, m.Sh(t, "worker/0", asKubelet(kubeconfig, "GET", "/api/v1/secrets", "")), `"reason": "Forbidden"`)
	h.Equal(t, "master's files on the worker", m.Sh(t, "worker/0", "find /etc/kubernetes /var/lib/coven -name '*.key' -o -name secrets.json"), "")
}

func logsHoldNoSecret(t *testing.T, m *h.Model) {
	state, err := peek[struct{ GossipKey, OperatorSeed, ModelSeed []byte }](m.Dir() + "/model.json")
	h.Must(t, err)
	m.Settle(t)
	public := m.Run(t, "show-unit", "master/0", "worker/0", "e2e/0") + m.Run(t, "status", "--format", "json")
	for _, unit := range []string{"master/0", "worker/0", "e2e/0"} {
		public += m.Sh(t, unit, "journalctl -o cat; ps axww")
	}
	caKey := strings.Split(m.Sh(t, "master/0", "cat /etc/kubernetes/pki/ca.key"), "\n")[1]
	for name, secret := range map[string]string{
		"a private key": "PRIVATE KEY", "the CA's key": caKey,
		"the gossip key": base64.StdEncoding.EncodeToString(state.GossipKey), "the operator's key": base64.StdEncoding.EncodeToString(state.OperatorSeed),
	} {
		if strings.Contains(public, secret) {
			t.Errorf("%s is in a log, a status or a process's arguments", name)
		}
	}
	state, err = peek[struct{ GossipKey, OperatorSeed, ModelSeed []byte }](m.Dir() + "/model.json")
	h.Must(t, err)
	h.Equal(t, "bytes of the model's key left with the operator", len(state.ModelSeed), 0)
}
