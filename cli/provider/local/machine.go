package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"coven/templates/metallb"
)

const (
	shutdownTimeout = 90 * time.Second
	haltTimeout     = 2 * time.Minute

	// sigPowerOff is SIGRTMIN+4, on which systemd starts poweroff.target.
	sigPowerOff = syscall.Signal(38)
)

// lockMachine serialises the steps on one machine. The file stays until the
// model goes, so that two waiters never lock different files.
func (h host) lockMachine(ctx context.Context, id string) (unlock func(), err error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	if !exists(h.store.base()) {
		return nil, errors.New("the model's set-up did not finish; destroy the model and deploy again")
	}
	path := h.store.disk(id) + ".lock"
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return nil, err
	}
	return lock(ctx, path, unix.LOCK_EX)
}

func (h host) create(ctx context.Context, id, hostname string, preload Preload, reserved metallb.Pool) error {
	switch old, err := h.store.machine(id); {
	case errors.Is(err, errNoMachine):
	case err != nil:
		return err
	case old.Created:
		return errors.New("it already exists")
	default:
		if err := h.remove(ctx, old); err != nil {
			return wrap("remove what an earlier attempt left", err)
		}
	}
	if preload.Layer.Name != "" {
		if err := h.ensureLayer(ctx, preload.Layer); err != nil {
			return wrap("lay out the machine's files", err)
		}
	}
	mc, err := h.register(ctx, machine{ID: id, Hostname: hostname, Layer: preload.Layer.Name, Favoured: preload.Favoured}, reserved)
	if err != nil {
		return err
	}
	if err := h.start(ctx, mc); err != nil {
		return errors.Join(err, h.remove(context.WithoutCancel(ctx), mc))
	}
	return nil
}

// register records a new machine with an address of its own.
func (h host) register(ctx context.Context, mc machine, reserved metallb.Pool) (machine, error) {
	unlock, err := lock(ctx, h.store.records(), unix.LOCK_EX)
	if err != nil {
		return mc, err
	}
	defer unlock()
	m, err := h.store.model()
	if err != nil {
		return mc, err
	}
	others, err := h.store.machines()
	if err != nil {
		return mc, err
	}
	if mc.Address, err = nextAddress(m, others, reserved); err != nil {
		return mc, err
	}
	m.Last = mc.Address
	if err := h.store.saveModel(m); err != nil {
		return mc, err
	}
	return mc, h.store.saveMachine(mc)
}

func (h host) start(ctx context.Context, mc machine) error {
	if err := h.ensureNetwork(ctx); err != nil {
		return err
	}
	if !mc.Init.alive() {
		// A machine that powered itself off, or whose start was cut short,
		// leaves its cgroups and more.
		if err := h.halt(ctx, mc); err != nil {
			return err
		}
		if err := h.ensureDisk(ctx, mc); err != nil {
			return wrap("make the disk", err)
		}
		if err := h.boot(ctx, &mc); err != nil {
			return errors.Join(err, h.halt(context.WithoutCancel(ctx), mc))
		}
	}
	if err := h.awaitSystemd(ctx, mc); err != nil || mc.Created {
		return err
	}
	mc.Created = true
	return h.store.saveMachine(mc)
}

func (h host) stop(ctx context.Context, mc machine) error {
	if !mc.Init.alive() {
		return h.halt(ctx, mc)
	}
	if err := h.detachLoops(mc); err != nil {
		return err
	}
	if err := mc.Init.signal(sigPowerOff); err != nil {
		return err
	}
	shutdown, cancel := context.WithTimeout(ctx, shutdownTimeout)
	defer cancel()
	late := mc.Init.wait(shutdown)
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := h.halt(ctx, mc); err != nil {
		return err
	}
	if late != nil {
		return fmt.Errorf("it did not shut down within %s, so its power was cut", shutdownTimeout)
	}
	return nil
}

// halt ends a machine in whatever state it is, and removes all of it but its
// disk and record. It does not depend on runc's state.
func (h host) halt(ctx context.Context, mc machine) error {
	if len(mc.Cgroups.Parents) == 0 {
		return nil // A boot records these before it makes anything.
	}
	ctx, cancel := context.WithTimeout(ctx, haltTimeout)
	defer cancel()
	// The link goes first: a machine without power closes no connections.
	if err := deleteLink(h.m.port(mc)); err != nil {
		return err
	}
	cgroups := mc.Cgroups.paths(h.m.container(mc))
	if mc.Init.alive() {
		if err := errors.Join(h.detachLoops(mc), mc.Init.signal(unix.SIGKILL)); err != nil {
			return err
		}
	}
	if err := emptyCgroups(ctx, cgroups); err != nil {
		return err
	}
	if err := mc.Init.wait(ctx); err != nil {
		return wrap("end the machine's init", err)
	}
	if mc.Cgroups.Systemd {
		// This has systemd forget the scope now and not in a moment, when the
		// next boot may want its name. It fails if the scope is already gone.
		_ = quietly(command(ctx, "systemctl", "stop", h.m.container(mc)+".scope"))
	}
	return errors.Join(
		removeCgroups(ctx, cgroups),
		h.detachLoops(mc),
		os.RemoveAll(filepath.Join(h.runcRoot(), h.m.container(mc))),
		os.RemoveAll(h.m.bundle(mc)),
	)
}

func (h host) remove(ctx context.Context, mc machine) error {
	// The record on disk knows of a boot that the caller's copy may not.
	if latest, err := h.store.machine(mc.ID); err == nil {
		mc = latest
	}
	if err := h.halt(ctx, mc); err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(h.store.disk(mc.ID)), os.RemoveAll(h.store.disk(mc.ID)+unfinished)); err != nil {
		return err
	}
	return ignoreMissing(os.Remove(h.store.record(mc.ID)))
}

func (h host) isolate(mc machine, isolated bool) error {
	mc.Isolated = isolated
	if mc.Init.alive() {
		if err := h.plug(mc); err != nil {
			return err
		}
	}
	return h.store.saveMachine(mc)
}
