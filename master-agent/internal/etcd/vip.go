package etcd

import (
	"context"
	"net/netip"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// VIPRecord says which master may hold a virtual address.
type VIPRecord struct {
	// Holder is a unit's name. It is empty if the address was released, or never held.
	Holder string
	// Revision changes with each write. It is zero if the address was never held.
	Revision int64
	// Renewing is set while the holder renews by writing. Otherwise an unchanged Revision does not show that it is gone.
	Renewing bool
}

func vipKeys(address netip.Addr) (holder, renewing string) {
	prefix := "/coven/api-vip/" + address.String()
	return prefix + "/holder", prefix + "/renewing"
}

// ReadVIP returns this member's copy of the record. It needs no quorum, so the copy may be old.
func (c *Client) ReadVIP(ctx context.Context, address netip.Addr) (r VIPRecord, err error) {
	holder, renewing := vipKeys(address)
	txn, err := call(ctx, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return c.v3.Txn(ctx).Then(clientv3.OpGet(holder, clientv3.WithSerializable()), clientv3.OpGet(renewing, clientv3.WithSerializable())).Commit()
	})
	if err != nil {
		return r, err
	}
	if found := txn.Responses[0].GetResponseRange().Kvs; len(found) > 0 {
		r.Holder, r.Revision = string(found[0].Value), found[0].ModRevision
	}
	r.Renewing = len(txn.Responses[1].GetResponseRange().Kvs) > 0
	return r, nil
}

// SwapVIP writes a holder if the record is still as it was seen, and reports whether it did.
func (c *Client) SwapVIP(ctx context.Context, address netip.Addr, seen VIPRecord, unit string) (bool, error) {
	holder, renewing := vipKeys(address)
	if seen.Renewing {
		return c.ifVIPIs(ctx, address, seen, clientv3.OpPut(holder, unit))
	}
	return c.ifVIPIs(ctx, address, seen, clientv3.OpPut(holder, unit), clientv3.OpPut(renewing, ""))
}

// ConfirmVIP reports whether the record is still as it was seen, and clears its Renewing. It only deletes, which a full etcd allows.
func (c *Client) ConfirmVIP(ctx context.Context, address netip.Addr, seen VIPRecord) (bool, error) {
	_, renewing := vipKeys(address)
	return c.ifVIPIs(ctx, address, seen, clientv3.OpDelete(renewing))
}

func (c *Client) ifVIPIs(ctx context.Context, address netip.Addr, seen VIPRecord, then ...clientv3.Op) (bool, error) {
	holder, renewing := vipKeys(address)
	exists := "="
	if seen.Renewing {
		exists = ">"
	}
	txn, err := call(ctx, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return c.v3.Txn(ctx).
			If(clientv3.Compare(clientv3.ModRevision(holder), "=", seen.Revision), clientv3.Compare(clientv3.CreateRevision(renewing), exists, 0)).
			Then(then...).Commit()
	})
	return err == nil && txn.Succeeded, err
}
