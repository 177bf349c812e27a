package etcd

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
)

const (
	secretsPrefix = "/registry/secrets/"
	// secretsPerPage keeps an answer small, since a Secret may have a megabyte.
	secretsPerPage = 50
)

// StoredSecret is one of Kubernetes' Secrets as etcd holds it.
type StoredSecret struct {
	// Path is NAMESPACE/NAME.
	Path  string
	Value []byte
}

// Secrets returns the next few Secrets after a path, in order. It returns none at the end.
func (p *Pool) Secrets(ctx context.Context, via netip.Addr, after string) ([]StoredSecret, error) {
	c, err := p.At(via)
	if err != nil {
		return nil, err
	}
	got, err := call(ctx, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return c.v3.Get(ctx, secretsPrefix+after+"\x00", clientv3.WithRange(clientv3.GetPrefixRangeEnd(secretsPrefix)), clientv3.WithLimit(secretsPerPage))
	})
	if err != nil {
		return nil, err
	}
	page := make([]StoredSecret, len(got.Kvs))
	for i, kv := range got.Kvs {
		page[i] = StoredSecret{strings.TrimPrefix(string(kv.Key), secretsPrefix), kv.Value}
	}
	return page, nil
}

// rewriteSecrets replaces each Secret in data that no etcd runs on. A nil result leaves one as it is.
func rewriteSecrets(store mvcc.KV, rewrite func([]byte) ([]byte, error)) error {
	end := []byte(clientv3.GetPrefixRangeEnd(secretsPrefix))
	for from := []byte(secretsPrefix); ; {
		page, err := store.Range(context.Background(), from, end, mvcc.RangeOptions{Limit: secretsPerPage})
		if err != nil || len(page.KVs) == 0 {
			return err
		}
		for i := range page.KVs {
			key := page.KVs[i].Key
			if value, err := rewrite(page.KVs[i].Value); err != nil {
				return fmt.Errorf("cannot read Secret %s: %w", strings.TrimPrefix(string(key), secretsPrefix), err)
			} else if value != nil {
				store.Put(key, value, lease.NoLease)
			}
			from = []byte(string(key) + "\x00")
		}
	}
}
