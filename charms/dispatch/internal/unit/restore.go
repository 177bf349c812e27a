package unit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/agent/api"
	"coven/shared/backup"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
)

// restoresAnew reports whether the action is a restore on a master that has no agent to pass it to.
func (u *unit) restoresAnew() bool {
	return u.juju.Action == catalog.ActRestore && u.isMaster() && u.owns() && !u.state.Joined
}

// restoreAnew makes the unit the first master of a cluster that has lost all its
// own. The claim and its secret outlive units, so the others then join as ever.
func (u *unit) restoreAnew(ctx context.Context) (api.Outcome, error) {
	order, err := u.restoreOrder(ctx)
	if err != nil {
		return api.Outcome{}, err
	}
	data, err := json.Marshal(order)
	if err != nil {
		return api.Outcome{}, err
	}
	u.state.ModelKey = order.ModelKey
	if err := u.save(); err != nil {
		return api.Outcome{}, err
	}
	u.juju.Progress(ctx, "checking the backup, asking the survivors and restoring etcd's data")
	out, err := u.installer().Run(ctx, bytes.NewReader(data), host.Bin(u.charm.Role.Agent()), api.RestoreCommand)
	if err != nil {
		return api.Outcome{}, fmt.Errorf("cannot restore: %w", err)
	}
	var restored api.Restored
	if err := json.Unmarshal(out, &restored); err != nil {
		return api.Outcome{}, err
	}
	l, err := ledger.Open(order.ModelKey, restored.Ledger)
	if err != nil {
		return api.Outcome{}, err
	}
	results := api.Results{"epoch": strconv.FormatUint(l.Version.Epoch, 10), "revision": strconv.FormatUint(l.Spec.Revision, 10)}
	if restored.Notes != nil {
		results["notes"] = strings.Join(restored.Notes, "\n")
	}
	// No hook follows an action.
	u.unfinished = true
	return api.Outcome{Results: results}, errors.Join(u.noteJoined(ctx), u.markUnfinished())
}

func (u *unit) restoreOrder(ctx context.Context) (order api.RestoreOrder, err error) {
	args, err := u.juju.Args(ctx)
	if err != nil {
		return order, err
	}
	path, passphrase := args[catalog.ParamPath], args[catalog.ParamPassphraseFile]
	if !filepath.IsAbs(path) || !filepath.IsAbs(passphrase) {
		return order, fmt.Errorf("%s has none of the cluster's keys, so it needs a backup; give %s and %s as paths on its machine that start with /",
			u.juju.Unit, catalog.ParamPath, catalog.ParamPassphraseFile)
	}
	if err := u.readRelations(ctx, nil); err != nil {
		return order, err
	}
	if u.claim == (claim{}) || u.state.Resource == "" {
		return order, fmt.Errorf("%s lacks its payload, or its application has had no cluster; see: juju status", u.juju.Unit)
	}
	self, _, err := u.application(ctx)
	if err != nil {
		return order, err
	}
	order = api.RestoreOrder{Backup: path, Unit: self.Unit, Admit: []ledger.Enrolment{self.Enrolment}, ModelKey: u.claim.ModelKey}
	if order.Machines, err = u.neighbours(ctx); err != nil {
		return order, err
	}
	order.Passphrase, err = backup.ReadPassphrase(passphrase)
	return order, err
}

// neighbours lists the addresses of the related units. The backup may know none of them.
func (u *unit) neighbours(ctx context.Context) (addresses []netip.Addr, err error) {
	for _, r := range append([]hook.Relation{u.home}, u.control...) {
		units, err := r.Units(ctx)
		if err != nil {
			return nil, err
		}
		for _, other := range units {
			a, err := skipUnreadable(applicantKey.Get(ctx, r.Of(other)))
			if err != nil {
				return nil, err
			}
			if a.Joined == u.claim.ModelKey && a.Address.IsValid() {
				addresses = append(addresses, a.Address)
			}
		}
	}
	return addresses, nil
}
