package etcd

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"coven/shared/format"
	"coven/shared/ledger"
)

const eventsPrefix = "/coven/events/"

func eventKey(v ledger.Version) string {
	return fmt.Sprintf("%s%020d-%020d", eventsPrefix, v.Epoch, v.Revision)
}

// putEvent is the operation that adds an event to the history, or none if the event is not notable.
func putEvent(e ledger.Event) ([]clientv3.Op, error) {
	if !e.Notable() {
		return nil, nil
	}
	if e.Time.IsZero() {
		e.Time = time.Now().UTC().Truncate(time.Second)
	}
	data, err := json.Marshal(e)
	if err != nil {
		return nil, fmt.Errorf("cannot encode an event: %w", err)
	}
	return []clientv3.Op{clientv3.OpPut(eventKey(e.Ledger), string(data))}, nil
}

func (c *Client) get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	return call(ctx, func(ctx context.Context) (*clientv3.GetResponse, error) { return c.v3.Get(ctx, key, options...) })
}

// RememberEvent adds an event to the history, unless it is there or too old to keep.
func (c *Client) RememberEvent(ctx context.Context, e ledger.Event) error {
	put, err := putEvent(e)
	if err != nil || put == nil {
		return err
	}
	// Reading first keeps the history readable while etcd takes no writes.
	own, err := c.get(ctx, eventKey(e.Ledger), clientv3.WithCountOnly())
	if err != nil || own.Count > 0 {
		return err
	}
	later, err := c.get(ctx, eventKey(e.Ledger), clientv3.WithRange(clientv3.GetPrefixRangeEnd(eventsPrefix)), clientv3.WithCountOnly())
	if err != nil || later.Count >= ledger.KeptEvents {
		return err
	}
	_, err = writeEvenIfFull(ctx, c, func(ctx context.Context) (clientv3.OpResponse, error) { return c.v3.Do(ctx, put[0]) })
	return err
}

func (c *Client) dropOldEvents(ctx context.Context) error {
	all, err := c.get(ctx, eventsPrefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil || len(all.Kvs) <= ledger.KeptEvents {
		return err
	}
	oldestKept := string(all.Kvs[len(all.Kvs)-ledger.KeptEvents].Key)
	_, err = call(ctx, func(ctx context.Context) (*clientv3.DeleteResponse, error) {
		return c.v3.Delete(ctx, eventsPrefix, clientv3.WithRange(oldestKept))
	})
	return err
}

// Events returns the events that are kept, oldest first.
func (c *Client) Events(ctx context.Context) ([]ledger.Event, error) {
	all, err := c.get(ctx, eventsPrefix, clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	events := make([]ledger.Event, len(all.Kvs))
	for i, kv := range all.Kvs {
		// An event is only shown, so a field of a newer Coven can be left out.
		if events[i], _, err = format.Decode[ledger.Event](kv.Value); err != nil {
			return nil, fmt.Errorf("cannot read %s in etcd: %w", kv.Key, err)
		}
	}
	return events, nil
}
