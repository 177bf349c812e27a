package unit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/agent/api"
	"coven/shared/backup"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/payload"
	"coven/shared/spec"
)

// actions runs a Juju action. The agent does the work, except on a unit that has none running.
type actions struct {
	juju    *hook.Context
	charm   catalog.Charm
	machine *machine
	agent   agentClient
	rerun   *rerun
}

// run reports a failure both by action-fail and by its exit code, because only
// the exit code fails "juju run" in a script.
func (a actions) run(ctx context.Context) error {
	outcome, err := a.outcome(ctx)
	if err == nil && outcome.Failure != "" {
		err = errors.New(outcome.Failure)
	}
	if err = errors.Join(err, a.juju.SetResults(ctx, outcome.Results)); err != nil {
		return errors.Join(err, a.juju.Fail(ctx, err.Error()))
	}
	return nil
}

func (a actions) outcome(ctx context.Context) (api.Outcome, error) {
	if a.restoresWithoutAgent() {
		return a.restore(ctx)
	}
	args, err := a.juju.Args(ctx)
	if err != nil {
		return api.Outcome{}, err
	}
	if a.juju.Action == catalog.ActTest {
		declared, _ := a.charm.Action(catalog.ActTest)
		if args, err = declared.Complete(args); err == nil && args.Suite().IsUpstream() {
			err = a.unpackSuite(ctx)
		}
		if err != nil {
			return api.Outcome{}, err
		}
	}
	switch {
	case !a.machine.installed() && args[catalog.ParamKubeconfig] != "":
		return a.testAlone(ctx, args)
	case !a.machine.installed():
		return api.Outcome{}, fmt.Errorf("%s is not in a cluster; see why with: juju status", a.juju.Unit)
	}
	return a.agent.client.Action(ctx, a.agent.peer, a.juju.Action, args, func(e api.Event) { a.juju.Progress(ctx, e.Log) })
}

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
	results := api.Results{"epoch": strconv.FormatUint(l.Version.Epoch, 10), "revision": strconv.FormatUint(l.Spec.Revision, 10), "backup": restored.Backup}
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
	if args[catalog.ParamPassphraseFile]+args[catalog.ParamIdentityFile] == "" {
		return order, j, fmt.Errorf("%s has none of the cluster's keys, so it needs a backup; give %s, with %s or for a scheduled backup %s",
			a.juju.Unit, catalog.ParamPath, catalog.ParamPassphraseFile, catalog.ParamIdentityFile)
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
	order = api.RestoreOrder{Unit: self.Unit, Admit: []ledger.Enrolment{self.Enrolment}, ModelKey: rel.claim.ModelKey}
	if order.Machines, err = rel.joinedAddresses(ctx); err != nil {
		return order, j, err
	}
	order.Backup, err = a.backupSource(ctx, args)
	return order, j, err
}

// backupSource takes a store's credentials, authority and proxy from the application's options, since the unit has no ledger yet.
func (a actions) backupSource(ctx context.Context, args catalog.Args) (api.BackupSource, error) {
	o, err := readOptions(ctx, a.juju, a.charm)
	if err != nil {
		return api.BackupSource{}, err
	}
	// A secret that cannot be read matters only if the restore needs it, and then explains the failure.
	unreadable := o.readSecrets(ctx, a.juju, a.rerun)
	options := spec.Spec{Applications: map[string]spec.Application{o.wanted.App: o.wanted.Application}}
	source, err := backup.SourceOf(args, options, func(ref spec.SecretRef) (string, bool) { value, ok := o.secrets[ref]; return value, ok })
	if err != nil {
		return source, errors.Join(err, unreadable)
	}
	return source, nil
}

// unpackSuite fetches an e2e unit's resource, which only upstream's tests need.
func (a actions) unpackSuite(ctx context.Context) error {
	a.juju.Progress(ctx, "fetching the payload with upstream's tests")
	_, err := readResource(ctx, a.juju, func(archive *payload.Archive) error {
		switch {
		case archive.Arch != runtime.GOARCH:
			return fmt.Errorf("it is for %s, and this machine is %s", archive.Arch, runtime.GOARCH)
		case !archive.HasSuite():
			return errors.New("it lacks upstream's tests")
		}
		return archive.Unpack(api.SuiteDir, catalog.E2E)
	})
	if err != nil {
		return fmt.Errorf("cannot use the payload resource: %w; pack one that was built with --with %s, and run: %s", err, payload.Suite, attachCommand(a.juju.Unit.App()))
	}
	return nil
}

// testAlone tests the cluster of a kubeconfig from a unit that is in none, and so has no agent running.
func (a actions) testAlone(ctx context.Context, args catalog.Args) (outcome api.Outcome, err error) {
	words := []string{catalog.ActTest, "--json", "--output", filepath.Join("/var/log", a.charm.Name)}
	for key, value := range args {
		words = append(words, key+"="+value)
	}
	cmd := host.Command(ctx, host.Bin(catalog.E2E.Agent()), words...)
	// Juju cancels an action by killing it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 0
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	stream, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return outcome, err
	}
	outcome, err = api.Follow(json.NewDecoder(stream), func(e api.Event) { a.juju.Progress(ctx, e.Log) })
	// The exit code matters only if no outcome came, since an outcome carries its own failure.
	if exit := cmd.Wait(); err != nil {
		return outcome, fmt.Errorf("the run was cut short: %w", errors.Join(exit, err))
	}
	return outcome, nil
}
