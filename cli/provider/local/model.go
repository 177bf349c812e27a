package local

import (
	"context"
	"encoding/hex"
	"errors"
	"os"

	"coven/shared/pki"

	"golang.org/x/sync/errgroup"
)

// host does the privileged work for one model.
type host struct {
	store store
	m     model
}

func prepare(ctx context.Context, st store, setup Setup, offline bool) error {
	m, err := claimNetwork(ctx, st, setup, offline)
	if err != nil {
		return err
	}
	h := host{store: st, m: m}
	if err := h.ensureNetwork(ctx); err != nil {
		return err
	}
	return wrap("unpack the machine image", h.unpack(ctx, setup.Image))
}

// claimNetwork gives a new model its tag and subnet. The bridge is made under
// the same lock, since its route is what keeps other models off the subnet.
func claimNetwork(ctx context.Context, st store, setup Setup, offline bool) (model, error) {
	m, err := st.model()
	if !errors.Is(err, errNotPrepared) {
		return m, err
	}
	unlock, err := lockNetwork(ctx)
	if err != nil {
		return m, err
	}
	defer unlock()
	taken, err := takenRanges()
	if err != nil {
		return m, err
	}
	tag := pki.RandomBytes(4)
	m = model{Tag: hex.EncodeToString(tag), Offline: offline}
	if m.Subnet, err = chooseSubnet(int(tag[0])<<8|int(tag[1]), append(taken, setup.Avoid...)); err != nil {
		return m, err
	}
	m.Last = m.gateway()
	if err := st.saveModel(m); err != nil {
		return m, err
	}
	loadModules(ctx)
	return m, ensureBridge(m)
}

// destroy keeps the model's records until all that they name is gone.
func destroy(ctx context.Context, st store) error {
	m, err := st.model()
	if errors.Is(err, errNotPrepared) {
		return st.erase()
	}
	if err != nil {
		return err
	}
	h := host{store: st, m: m}
	machines, err := st.machines()
	if err != nil {
		return err
	}
	var group errgroup.Group
	for _, mc := range machines {
		group.Go(func() error { return wrap("remove machine "+mc.ID, h.remove(ctx, mc)) })
	}
	if err := errors.Join(group.Wait(), h.removeNetwork(ctx)); err != nil {
		return err
	}
	if err := os.RemoveAll(m.runDir()); err != nil {
		return err
	}
	return st.erase()
}
