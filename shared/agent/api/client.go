package api

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/relation"
	"coven/shared/spec"
	"coven/shared/storage"
)

const (
	dialTimeout = 2 * time.Second
	callTimeout = 15 * time.Second
	timePerMiB  = 5 * time.Second
	// maxAnswerBytes holds a ledger and the records of the largest model.
	maxAnswerBytes = 128 << 20
)

// Error is an agent's refusal of a call.
type Error struct {
	Status  int
	Message string
}

func (e *Error) Error() string { return e.Message }

// Errorf makes a refusal with an HTTP status.
func Errorf(status int, format string, args ...any) error {
	return &Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

// IsFinal reports whether err is a refusal that no retry and no other master
// would change.
func IsFinal(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Status < http.StatusInternalServerError && e.Status != http.StatusTooManyRequests
}

// Client calls agents under one identity.
type Client struct {
	cert   tls.Certificate
	dialer net.Dialer
	detour Detour

	mu    sync.Mutex
	peers map[Peer]*http.Client
}

// NewClient makes a client that proves key. A unit calls from its granted
// address; a front end passes the zero address.
func NewClient(key ed25519.PrivateKey, from netip.Addr) (*Client, error) {
	cert, err := wrap(key)
	if err != nil {
		return nil, err
	}
	c := &Client{cert: cert, peers: map[Peer]*http.Client{}}
	c.dialer = net.Dialer{
		Timeout:         dialTimeout,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 5},
	}
	if from.IsValid() {
		c.dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(from, 0))
	}
	return c, nil
}

func (c *Client) to(peer Peer) *http.Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.peers[peer] == nil {
		c.peers[peer] = &http.Client{Transport: &http.Transport{
			DialContext:         c.dial,
			TLSHandshakeTimeout: 2 * dialTimeout,
			IdleConnTimeout:     2 * time.Second,
			TLSClientConfig: tlsConfig(c.cert, func(key ledger.Key) error {
				if key != peer.Key {
					return fmt.Errorf("the agent at %s does not hold the key of %s", peer.Address, peer.Unit)
				}
				return nil
			}),
		}}
	}
	return c.peers[peer]
}

// Open makes a call and returns the answer's body.
func (c *Client) Open(ctx context.Context, peer Peer, method, path string, body io.Reader) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, method, "https://"+peer.Address.String()+path, body)
	if err != nil {
		return nil, err
	}
	resp, err := c.to(peer).Do(req)
	if err != nil {
		return nil, fmt.Errorf("cannot reach %s: %w", peer.Unit, Cause(err))
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	// What could be read of the refusal is all there is to report.
	message, _ := io.ReadAll(io.LimitReader(resp.Body, 8<<10))
	return nil, &Error{Status: resp.StatusCode, Message: strings.TrimSpace(string(message))}
}

// Cause strips an HTTP client's error of URLs and port numbers, which add
// nothing to a status message and would change it on every try.
func Cause(err error) error {
	if e, ok := errors.AsType[*net.OpError](err); ok {
		return e.Err
	}
	if e, ok := errors.AsType[*url.Error](err); ok {
		return e.Err
	}
	return err
}

// send is Open with a request in JSON. A nil request has no body.
func (c *Client) send(ctx context.Context, peer Peer, method, path string, request any) (io.ReadCloser, error) {
	if request == nil {
		return c.Open(ctx, peer, method, path, nil)
	}
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	return c.Open(ctx, peer, method, path, bytes.NewReader(body))
}

func call[Out any](ctx context.Context, c *Client, peer Peer, method, path string, request any) (Out, error) {
	return callWithin[Out](ctx, callTimeout, c, peer, method, path, request)
}

func callWithin[Out any](ctx context.Context, limit time.Duration, c *Client, peer Peer, method, path string, request any) (out Out, err error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	answer, err := c.send(ctx, peer, method, path, request)
	if err != nil {
		return out, err
	}
	defer answer.Close()
	if err := json.NewDecoder(io.LimitReader(answer, maxAnswerBytes)).Decode(&out); err != nil {
		return out, fmt.Errorf("cannot read the answer of %s: %w", peer.Unit, err)
	}
	return out, nil
}

// timeFor is the further time that a master gets to receive and to parse the values in a proposal.
func timeFor(p ledger.Proposal) (extra time.Duration) {
	for _, value := range p.Secrets {
		extra += time.Duration(len(value)>>20) * timePerMiB
	}
	return extra
}

// View asks a unit for all that it knows.
func (c *Client) View(ctx context.Context, peer Peer) (Snapshot, error) {
	return call[Snapshot](ctx, c, peer, http.MethodGet, ViewPath, nil)
}

// Ledger asks a unit for its newest ledger.
func (c *Client) Ledger(ctx context.Context, peer Peer) (ledger.Signed, error) {
	return call[ledger.Signed](ctx, c, peer, http.MethodGet, LedgerPath, nil)
}

// OfferLedger gives a unit a ledger, which it takes if that is newer than its own.
func (c *Client) OfferLedger(ctx context.Context, peer Peer, signed ledger.Signed) error {
	_, err := call[struct{}](ctx, c, peer, http.MethodPost, NewerLedgerPath, signed)
	return err
}

// SecretKey asks a master for the key of the ledger's references to secrets.
func (c *Client) SecretKey(ctx context.Context, master Peer) (spec.SecretKey, error) {
	return call[spec.SecretKey](ctx, c, master, http.MethodGet, SecretKeyPath, nil)
}

// Record asks a unit for its own newest record.
func (c *Client) Record(ctx context.Context, peer Peer) (relation.Record, error) {
	return call[relation.Record](ctx, c, peer, http.MethodGet, RecordPath, nil)
}

// Upload gives a node an image archive, and returns the names in it.
func (c *Client) Upload(ctx context.Context, node Peer, sha256 string, archive io.Reader) (names []string, err error) {
	answer, err := c.Open(ctx, node, http.MethodPut, ImagesPath+sha256, archive)
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	if err := json.NewDecoder(io.LimitReader(answer, MaxRequestBytes)).Decode(&names); err != nil {
		return nil, fmt.Errorf("cannot read the answer of %s: %w", node.Unit, err)
	}
	return names, nil
}

// Promote asks a master to give the caller's etcd learner a vote.
func (c *Client) Promote(ctx context.Context, master Peer) (struct{}, error) {
	return call[struct{}](ctx, c, master, http.MethodPost, PromotionPath, struct{}{})
}

// Propose asks a master to commit a change, and returns the resulting ledger.
func (c *Client) Propose(ctx context.Context, master Peer, p ledger.Proposal) (ledger.Signed, error) {
	return callWithin[ledger.Signed](ctx, callTimeout+timeFor(p), c, master, http.MethodPost, ProposalsPath, p)
}

// Depart asks a master to remove the caller, and returns the resulting ledger.
func (c *Client) Depart(ctx context.Context, master Peer) (ledger.Signed, error) {
	return call[ledger.Signed](ctx, c, master, http.MethodPost, DeparturePath, struct{}{})
}

// Certificate asks a master to sign a key.
func (c *Client) Certificate(ctx context.Context, master Peer, r CertificateRequest) (Certificate, error) {
	return call[Certificate](ctx, c, master, http.MethodPost, CertificatesPath, r)
}

// Secrets asks a master for what a master needs.
func (c *Client) Secrets(ctx context.Context, master Peer) (Secrets, error) {
	return call[Secrets](ctx, c, master, http.MethodGet, SecretsPath, nil)
}

// LargeSecret is Vault with time for the largest set of extra manifests.
func (c *Client) LargeSecret(ctx context.Context, master Peer, ref spec.SecretRef) (string, error) {
	return callWithin[string](ctx, callTimeout+catalog.MaxSetBytes>>20*timePerMiB, c, master, http.MethodGet, VaultPath+url.PathEscape(string(ref)), nil)
}

// Vault asks a master for the value of a secret.
func (c *Client) Vault(ctx context.Context, master Peer, ref spec.SecretRef) (string, error) {
	return call[string](ctx, c, master, http.MethodGet, VaultPath+url.PathEscape(string(ref)), nil)
}

// Ceph asks ceph-dev for its administrator.
func (c *Client) Ceph(ctx context.Context, ceph Peer) (storage.Credential, error) {
	return call[storage.Credential](ctx, c, ceph, http.MethodGet, CephPath, nil)
}

// Cleaned tells a master that the caller, which was removed, holds no Ceph mount.
func (c *Client) Cleaned(ctx context.Context, master Peer) (struct{}, error) {
	return call[struct{}](ctx, c, master, http.MethodPost, CleanedPath, struct{}{})
}

// Action runs an action on a unit. Ending ctx cancels it.
func (c *Client) Action(ctx context.Context, peer Peer, name string, args catalog.Args, log func(Event)) (Outcome, error) {
	return c.task(ctx, peer, ActionsPath+url.PathEscape(name), args, log)
}

// Cordon has a master drain or open the caller's node.
func (c *Client) Cordon(ctx context.Context, master Peer, r Cordon, log func(Event)) (Outcome, error) {
	return c.task(ctx, master, CordonPath, r, log)
}

func (c *Client) task(ctx context.Context, peer Peer, path string, request any, log func(Event)) (Outcome, error) {
	stream, err := c.send(ctx, peer, http.MethodPost, path, request)
	if err != nil {
		return Outcome{}, err
	}
	defer stream.Close()
	outcome, err := Follow(json.NewDecoder(stream), log)
	if err != nil {
		err = fmt.Errorf("lost %s before the task ended: %w", peer.Unit, Cause(err))
	}
	return outcome, err
}

// Follow reads a task's events up to its outcome.
func Follow(events *json.Decoder, log func(Event)) (Outcome, error) {
	for {
		var e Event
		if err := events.Decode(&e); err != nil {
			return Outcome{}, err
		}
		if e.Outcome != nil {
			return *e.Outcome, nil
		}
		log(e)
	}
}

// AskMasters puts a call to one master after another, the leader first, until
// one answers or refuses for good. It leaves out the units named in except.
func AskMasters[T any](v relation.View, ask func(Peer) (T, error), except ...ledger.Unit) (answer T, err error) {
	masters := slices.DeleteFunc(v.Masters(), func(g ledger.Grant) bool { return slices.Contains(except, g.Unit) })
	if len(masters) == 0 {
		return answer, errors.New("there is no other master")
	}
	if leader, ok := v.Leader(); ok {
		for i, g := range masters {
			if g.Unit == leader.Unit {
				masters[0], masters[i] = masters[i], masters[0]
			}
		}
	}
	var causes []string
	for _, g := range masters {
		if answer, err = ask(PeerOf(g)); err == nil || IsFinal(err) {
			return answer, err
		}
		causes = append(causes, err.Error())
	}
	return answer, errors.New(strings.Join(causes, "; "))
}

// Refuse makes an error final: no other master would answer differently, so the caller asks none.
func Refuse(err error) error { return Errorf(http.StatusConflict, "%v", err) }

// ConnectivityPath is where a master tells another how many units its gossip reaches.
const ConnectivityPath = "/v1/hearing"

// Connectivity shows how well a master is connected, so that a better connected one can lead.
type Connectivity struct {
	// Units counts the units that answer its gossip, itself included.
	Units int `json:"units"`
	// Fit is set if it is healthy enough to lead.
	Fit bool `json:"fit"`
}

// Connectivity asks a master directly, so it works even while no gossip gets through.
func (c *Client) Connectivity(ctx context.Context, master Peer) (Connectivity, error) {
	return call[Connectivity](ctx, c, master, http.MethodGet, ConnectivityPath, nil)
}
