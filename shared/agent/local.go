package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"coven/shared/agent/api"
	"coven/shared/ledger"
)

// serveRoot takes the calls of root on this machine, as an operator's. That
// gives root nothing new: it can read the unit's key, and on a master the model's key.
func (s *server) serveRoot(ctx context.Context, socket string) error {
	dir := filepath.Dir(socket)
	err := errors.Join(os.MkdirAll(filepath.Dir(dir), 0o755), os.RemoveAll(dir), os.Mkdir(dir, 0o700))
	var l net.Listener
	if err == nil {
		l, err = new(net.ListenConfig).Listen(ctx, "unix", socket)
	}
	if err != nil {
		return fmt.Errorf("cannot listen on %s: %w", socket, err)
	}
	return errors.Join(serveOn(ctx, s.log, l, s.mux), os.RemoveAll(dir))
}

// askToLeave asks the masters to remove the unit. It returns a ledger in which the unit is departing or removed.
func (u *Unit) askToLeave(ctx context.Context, _ Caller, _ struct{}) (ledger.Signed, error) {
	v := u.Replica.View()
	signed, err := api.AskMasters(v, func(master api.Peer) (ledger.Signed, error) { return u.Client.Depart(ctx, master) })
	if err == nil {
		return signed, u.Replica.Accept(signed)
	}
	if api.IsFinal(err) {
		// A unit that is gone already is refused everything but the ledger.
		signed, missed := api.AskMasters(v, func(master api.Peer) (ledger.Signed, error) { return u.Client.Ledger(ctx, master) }, u.Name)
		if missed == nil && u.Replica.Accept(signed) == nil && u.Replica.Ledger().IsRevoked(u.Name) {
			return signed, nil
		}
	}
	return nil, err
}
