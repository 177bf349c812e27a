package unit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"coven/shared/agent/api"
	"coven/shared/backup"
	"coven/shared/catalog"
	"coven/shared/ledger"
)

// restoresWithoutAgent reports whether the action is a restore on a master that has no agent to pass it to.
func (a actions) restoresWithoutAgent() bool {
	return a.juju.Action == catalog.ActRestore && a.machine.isMaster() && a.machine.owns() && !a.machine.state.Joined
}

// restore makes the unit the first master of a cluster that has lost all its
// own. The claim and its secret outlive units, so other masters then join in the usual way.
func (a actions) restore(ctx context.Context) (api.Outcome, error) {
	order, j, err := a.restoreOrder(ctx)
	if err != nil {
		return api.Outcome{}, err
	}
	data, err := json.Marshal(order)
	if err != nil {
		return api.Outcome{}, err
	}
	a.machine.state.ModelKey = order.ModelKey
	if err := a.machine.save(); err != nil {
		return api.Outcome{}, err
	}
	a.juju.Progress(ctx, "checking the backup, asking the survivors and restoring etcd's data")
	out, err := a.machine.runAgent(ctx, bytes.NewReader(data), api.RestoreCommand)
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
	a.rerun.request()
	return api.Outcome{Results: results}, errors.Join(j.markJoined(ctx), a.rerun.save())
}

func (a actions) restoreOrder(ctx context.Context) (order api.RestoreOrder, j joiner, err error) {
	args, err := a.juju.Args(ctx)
	if err != nil {
		return order, j, err
	}
	path, passphrase := args[catalog.ParamPath], args[catalog.ParamPassphraseFile]
	if !filepath.IsAbs(path) || !filepath.IsAbs(passphrase) {
		return order, j, fmt.Errorf("%s has none of the cluster's keys, so it needs a backup; give %s and %s as paths on its machine that start with /",
			a.juju.Unit, catalog.ParamPath, catalog.ParamPassphraseFile)
	}
	rel, err := readRelations(ctx, a.juju, a.machine.role)
	if err != nil {
		return order, j, err
	}
	if !rel.claimed() || a.machine.state.Resource == "" {
		return order, j, fmt.Errorf("%s lacks its payload, or its application has had no cluster; see: juju status", a.juju.Unit)
	}
	j = joiner{a.juju, a.machine, rel, a.rerun}
	self, _, err := j.applicant(ctx)
	if err != nil {
		return order, j, err
	}
	order = api.RestoreOrder{Backup: path, Unit: self.Unit, Admit: []ledger.Enrolment{self.Enrolment}, ModelKey: rel.claim.ModelKey}
	if order.Machines, err = rel.joinedAddresses(ctx); err != nil {
		return order, j, err
	}
	order.Passphrase, err = backup.ReadPassphrase(passphrase)
	return order, j, err
}
