// Package etcd manages a cluster's etcd: its members, their data folders, and
// the ledger that is committed in it.
package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/pki"
	"coven/shared/spec"
)

const (
	callTimeout = 3 * time.Second
	// LocalTimeout is for a member on this machine, which answers at once or not at all.
	LocalTimeout = time.Second
)

// ErrNoAnswer stands for a call that timed out, as all do without a quorum.
var ErrNoAnswer = errors.New("etcd does not answer")

func httpsURL(addr netip.Addr, port uint16) string {
	return "https://" + netip.AddrPortFrom(addr, port).String()
}

func clientURL(addr netip.Addr) string { return httpsURL(addr, catalog.EtcdClientPort) }

func peerURL(addr netip.Addr) string { return httpsURL(addr, catalog.EtcdPeerPort) }

// Pool holds a client for each member that was called.
type Pool struct {
	credential pki.Source

	mu      sync.Mutex
	clients map[netip.Addr]*Client
}

// NewPool makes clients that present a credential of etcd's authority.
func NewPool(credential pki.Source) *Pool {
	return &Pool{credential: credential, clients: map[netip.Addr]*Client{}}
}

// At returns the client of the member at an address. It does not wait to connect.
func (p *Pool) At(addr netip.Addr) (*Client, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.clients[addr] == nil {
		c, err := dial(clientURL(addr), p.credential.TLS(addr.String()))
		if err != nil {
			return nil, err
		}
		p.clients[addr] = c
	}
	return p.clients[addr], nil
}

// Keep closes the clients of all members but those of these masters.
func (p *Pool) Keep(masters []ledger.Grant) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for addr, c := range p.clients {
		if !slices.ContainsFunc(masters, func(g ledger.Grant) bool { return g.Address == addr }) {
			c.close()
			delete(p.clients, addr)
		}
	}
}

// Status asks the member at an address about itself. It needs no quorum.
func (p *Pool) Status(ctx context.Context, addr netip.Addr) (Status, error) {
	c, err := p.At(addr)
	if err != nil {
		return Status{}, err
	}
	return c.Status(ctx)
}

// Client calls one member.
type Client struct{ v3 *clientv3.Client }

func dial(endpoint string, config *tls.Config) (*Client, error) {
	v3, err := clientv3.New(clientv3.Config{
		Endpoints: []string{endpoint}, TLS: config, Logger: zap.NewNop(),
		DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: callTimeout,
		// gRPC would wait up to two minutes before it tries a member that was down.
		DialOptions: []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.2, MaxDelay: time.Second},
			MinConnectTimeout: callTimeout,
		})},
	})
	if err != nil {
		return nil, fmt.Errorf("cannot make a client of etcd: %w", err)
	}
	return &Client{v3}, nil
}

// close has nothing to report: the client holds only a connection.
func (c *Client) close() { _ = c.v3.Close() }

// maintenance uses the open connection, where the client's own methods would dial another.
func (c *Client) maintenance() clientv3.Maintenance {
	return clientv3.NewMaintenanceFromMaintenanceClient(clientv3.RetryMaintenanceClient(c.v3, c.v3.ActiveConnection()), c.v3)
}

// call bounds a request, and words its error the same way each time.
func call[T any](ctx context.Context, f func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	answer, err := f(ctx)
	if err != nil && ctx.Err() != nil {
		err = ErrNoAnswer
	}
	return answer, err
}

// Status is a member's report on itself.
type Status struct {
	Cluster, ID, Leader uint64
	Learner             bool
	Version             string
	// Committed and Applied are positions in the log.
	Committed, Applied uint64
	// Bytes is the size of the database, which counts against Quota. InUse is the part that holds data.
	Bytes, InUse, Quota int64
	Revision            int64
	// HasErrors is set if an alarm is raised, or there is no leader.
	HasErrors bool
}

// Status asks the member about itself. It needs no quorum.
func (c *Client) Status(ctx context.Context) (Status, error) {
	s, err := call(ctx, func(ctx context.Context) (*clientv3.StatusResponse, error) { return c.maintenance().Status(ctx, "") })
	if err != nil {
		return Status{}, err
	}
	return Status{
		Cluster: s.Header.ClusterId, ID: s.Header.MemberId, Leader: s.Leader, Learner: s.IsLearner, Version: s.Version,
		Committed: s.RaftIndex, Applied: s.RaftAppliedIndex, Revision: s.Header.Revision, HasErrors: len(s.Errors) > 0,
		Bytes: s.DbSize, InUse: s.DbSizeInUse, Quota: spec.QuotaOfFlag(s.DbSizeQuota),
	}, nil
}
