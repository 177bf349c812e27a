package local

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"coven/cli/provider"
	"coven/shared/pki"
	"coven/templates/metallb"
)

type operation string

const (
	opBuildImage operation = "build-image"
	opPrepare    operation = "prepare"
	opOffer      operation = "offer"
	opIPv6       operation = "ipv6"
	opCreate     operation = "create"
	opExec       operation = "exec"
	opStart                = operation(provider.Start)
	opStop                 = operation(provider.Stop)
	opKill                 = operation(provider.Kill)
	opIsolate              = operation(provider.Isolate)
	opHeal                 = operation(provider.Heal)
	opRemove     operation = "remove"
	opDestroy    operation = "destroy"
)

// stepTimeout bounds every step but a command and the image's build.
const stepTimeout = 5 * time.Minute

// request is one privileged step.
type request struct {
	Op       operation    `json:"op"`
	Dir      string       `json:"dir,omitzero"`
	Offline  bool         `json:"offline,omitzero"`
	Setup    Setup        `json:"setup,omitzero"`
	ID       string       `json:"id,omitzero"`
	Hostname string       `json:"hostname,omitzero"`
	Reserved metallb.Pool `json:"reserved,omitzero"`
	Preload  Preload      `json:"preload,omitzero"`
	Args     []string     `json:"args,omitzero"`
	Packages string       `json:"packages,omitzero"`
	Image    imageJob     `json:"image,omitzero"`
}

type streams struct {
	in       io.Reader
	out, err io.Writer
}

// asRoot has req served with root's privileges.
func asRoot(ctx context.Context, helper []string, req request, s streams) error {
	err := ctx.Err()
	switch {
	case err != nil:
	case os.Geteuid() == 0:
		err = serve(ctx, req, s)
	default:
		err = callThroughSudo(ctx, helper, req, s)
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// serve carries out a request. It runs as root.
func serve(ctx context.Context, req request, s streams) error {
	st := store(req.Dir)
	switch req.Op {
	case opBuildImage:
		return req.Image.run(ctx, s)
	case opExec:
		return execute(ctx, st, req.ID, req.Args, s)
	}

	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	how := unix.LOCK_SH
	if req.Op == opPrepare || req.Op == opIPv6 || req.Op == opDestroy {
		how = unix.LOCK_EX
	}
	unlock, err := lock(ctx, req.Dir, how)
	if req.Op == opDestroy && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer unlock()
	switch req.Op {
	case opPrepare:
		return prepare(ctx, st, req.Setup, req.Offline)
	case opOffer:
		return offer(ctx, st, req.Packages)
	case opIPv6:
		return addIPv6(ctx, st, req.Setup.Avoid)
	case opDestroy:
		return destroy(ctx, st)
	}
	return serveMachine(ctx, st, req)
}

func serveMachine(ctx context.Context, st store, req request) error {
	m, err := st.model()
	if err != nil {
		return err
	}
	h := host{store: st, m: m}
	unlock, err := h.lockMachine(ctx, req.ID)
	if err != nil {
		return err
	}
	defer unlock()
	if req.Op == opCreate {
		return h.create(ctx, req.ID, req.Hostname, req.Preload, req.Reserved)
	}
	mc, err := st.machine(req.ID)
	if req.Op == opRemove && errors.Is(err, errNoMachine) {
		return nil
	}
	if err != nil {
		return err
	}
	switch req.Op {
	case opStart:
		return h.start(ctx, mc)
	case opStop:
		return h.stop(ctx, mc)
	case opKill:
		return h.halt(ctx, mc)
	case opIsolate, opHeal:
		return h.isolate(mc, req.Op == opIsolate)
	case opRemove:
		return h.remove(ctx, mc)
	}
	return fmt.Errorf("unknown operation %q", req.Op)
}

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
