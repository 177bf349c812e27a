package etcd

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"coven/shared/format"
	"coven/shared/ledger"
	"coven/shared/spec"
)

const (
	ledgerKey    = "/coven/ledger"
	leaderPrefix = "/coven/leader"
	// leaderLease is how many seconds a silent leader keeps the lead.
	leaderLease = 8
)

// ReadLedger returns the committed ledger, and the revision at which etcd stored it.
func (c *Client) ReadLedger(ctx context.Context) (signed ledger.Signed, revision int64, err error) {
	got, err := call(ctx, func(ctx context.Context) (*clientv3.GetResponse, error) { return c.v3.Get(ctx, ledgerKey) })
	if err != nil {
		return nil, 0, err
	}
	if len(got.Kvs) == 0 {
		return nil, 0, errors.New("etcd holds no ledger at " + ledgerKey)
	}
	return got.Kvs[0].Value, got.Kvs[0].ModRevision, nil
}

// Ledger returns the ledger that a quorum last committed.
func (c *Client) Ledger(ctx context.Context) (ledger.Signed, error) {
	signed, _, err := c.ReadLedger(ctx)
	return signed, err
}

// ledgerSwap is the request that writes the ledger if the stored one is still at revision and no restore
// is under way. Otherwise it reads the ledger and the restore's claim.
func (c *Client) ledgerSwap(revision int64, signed ledger.Signed, with ...clientv3.Op) func(context.Context) (*clientv3.TxnResponse, error) {
	return func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return c.v3.Txn(ctx).
			If(clientv3.Compare(clientv3.ModRevision(ledgerKey), "=", revision), clientv3.Compare(clientv3.CreateRevision(claimKey), "=", 0)).
			Then(append(with, clientv3.OpPut(ledgerKey, string(signed)))...).
			Else(clientv3.OpGet(ledgerKey), clientv3.OpGet(claimKey)).Commit()
	}
}

// SwapLedger writes the ledger if the stored one is still at revision. It reports whether the ledger is now the stored one.
// A notable event goes into the history with it.
func (c *Client) SwapLedger(ctx context.Context, revision int64, signed ledger.Signed, e ledger.Event) (bool, error) {
	note, err := putEvent(e)
	if err != nil {
		return false, err
	}
	txn, err := writeEvenIfFull(ctx, c, c.ledgerSwap(revision, signed, note...))
	if err == nil && txn.Succeeded && e.Notable() {
		// If this fails, the next event makes up for it.
		_ = c.dropOldEvents(ctx)
	}
	if err != nil || txn.Succeeded {
		return err == nil, err
	}
	// An earlier try may have been applied, though a full etcd answered it with an error.
	stored := txn.Responses[0].GetResponseRange().Kvs
	if len(stored) > 0 && bytes.Equal(stored[0].Value, signed) {
		return true, nil
	}
	if claim := txn.Responses[1].GetResponseRange().Kvs; len(claim) > 0 {
		return false, errClaimed(claim[0].Value)
	}
	return false, nil
}

// WatchLedger passes on the committed ledger and each later one, until ctx ends
// or the member loses its quorum.
func (c *Client) WatchLedger(ctx context.Context, accept func(ledger.Signed) error) error {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	// Watching starts first, so that no change falls between it and the read.
	changes := c.v3.Watch(ctx, ledgerKey, clientv3.WithCreatedNotify())
	for change := range changes {
		if err := change.Err(); err != nil {
			return err
		}
		signed, err := c.Ledger(ctx)
		if err == nil {
			err = accept(signed)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// Lead waits to be elected, and then runs lead. Its context ends when the lead
// is lost. term grows from one leader to the next.
func (c *Client) Lead(ctx context.Context, unit ledger.Unit, lead func(ctx context.Context, term int64)) error {
	lease, err := writeEvenIfFull(ctx, c, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) { return c.v3.Grant(ctx, leaderLease) })
	if err != nil {
		return err
	}
	defer func() {
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		// A lease that cannot be given up runs out.
		_, _ = c.v3.Revoke(grace, lease.ID)
	}()
	session, err := concurrency.NewSession(c.v3, concurrency.WithLease(lease.ID), concurrency.WithContext(ctx))
	if err != nil {
		return err
	}
	defer session.Orphan()
	term, err := c.campaign(session, unit)
	if err == nil {
		lead(session.Ctx(), term)
	}
	return err
}

// campaign waits until no older candidate is left. The library's own Campaign
// is not used: when cancelled it resigns with no deadline, and so never returns
// while etcd is down.
func (c *Client) campaign(session *concurrency.Session, unit ledger.Unit) (term int64, err error) {
	ctx := session.Ctx()
	key := fmt.Sprintf("%s/%x", leaderPrefix, session.Lease())
	_, err = writeEvenIfFull(ctx, c, func(ctx context.Context) (*clientv3.PutResponse, error) {
		return c.v3.Put(ctx, key, string(unit), clientv3.WithLease(session.Lease()))
	})
	if err != nil {
		return 0, err
	}
	for first := range concurrency.NewElection(session, leaderPrefix).Observe(ctx) {
		if string(first.Kvs[0].Key) == key {
			return first.Kvs[0].CreateRevision, nil
		}
	}
	return 0, errors.New("the election was cut short")
}

// Ledger returns the ledger that a quorum last committed.
func (p *Pool) Ledger(ctx context.Context, via netip.Addr) (ledger.Signed, error) {
	c, err := p.At(via)
	if err != nil {
		return nil, err
	}
	return c.Ledger(ctx)
}

const historyPrefix = "/coven/history/"

func historyKey(revision uint64) string { return fmt.Sprintf("%s%020d", historyPrefix, revision) }

// remember is the operations that add a spec to the history, unless it is there, and drop the oldest.
func remember(s spec.Spec) (clientv3.Op, error) {
	data, err := json.Marshal(ledger.Revision{APIVersion: ledger.APIVersion, Time: time.Now().UTC().Truncate(time.Second), Spec: s})
	if err != nil {
		return clientv3.Op{}, fmt.Errorf("cannot encode revision %d: %w", s.Revision, err)
	}
	key, oldest := historyKey(s.Revision), historyKey(max(s.Revision+1, ledger.HistoryLength)-ledger.HistoryLength)
	return clientv3.OpTxn(
		[]clientv3.Cmp{clientv3.Compare(clientv3.CreateRevision(key), "=", 0)},
		[]clientv3.Op{clientv3.OpPut(key, string(data)), clientv3.OpDelete(historyPrefix, clientv3.WithRange(oldest))}, nil,
	), nil
}

// Remember adds a spec to the history, unless it is there.
func (c *Client) Remember(ctx context.Context, s spec.Spec) error {
	// Reading first keeps the history readable while etcd takes no writes.
	known, err := call(ctx, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return c.v3.Get(ctx, historyKey(s.Revision), clientv3.WithCountOnly())
	})
	if err != nil || known.Count > 0 {
		return err
	}
	op, err := remember(s)
	if err == nil {
		_, err = writeEvenIfFull(ctx, c, func(ctx context.Context) (clientv3.OpResponse, error) { return c.v3.Do(ctx, op) })
	}
	return err
}

// History returns the revisions that are kept, oldest first.
func (c *Client) History(ctx context.Context) ([]ledger.Revision, error) {
	got, err := call(ctx, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return c.v3.Get(ctx, historyPrefix, clientv3.WithPrefix())
	})
	if err != nil {
		return nil, err
	}
	revisions := make([]ledger.Revision, len(got.Kvs))
	for i, kv := range got.Kvs {
		// A rollback to a revision that was read in part would drop the rest.
		revision, unknown, err := format.Decode[ledger.Revision](kv.Value)
		if err = cmp.Or(err, format.Refuse(unknown)); err != nil {
			return nil, fmt.Errorf("cannot read %s in etcd: %w", kv.Key, err)
		}
		revisions[i] = revision
	}
	return revisions, nil
}
