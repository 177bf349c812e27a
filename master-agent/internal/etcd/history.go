package etcd

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"coven/shared/format"
	"coven/shared/ledger"
	"coven/shared/spec"
)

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
