package vip

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"coven/master-agent/internal/etcd"
	"coven/shared/catalog"
	"coven/shared/node/apiproxy"
	"coven/shared/waiting"
)

const (
	// stepTimeout ends a write that etcd has lost in an election.
	stepTimeout = 1500 * time.Millisecond
	// A new holder announces the address with each renewal for announceFor, in case a packet is lost, and then at each announceEvery.
	announceFor, announceEvery = 2 * time.Second, 10 * time.Second
)

// holder is the service on one master that carries out the steps.
type holder struct {
	address, own netip.Addr
	etcd         *etcd.Client
	log          *slog.Logger

	state  State
	probes atomic.Pointer[probes]
	// heldSince is zero while this machine lacks the address.
	heldSince, announcedAt time.Time
}

// run takes steps until ctx ends, and then hands the address over.
func (h *holder) run(ctx context.Context, api *http.Client) {
	h.probe(ctx, api)
	var prober sync.WaitGroup
	defer prober.Wait()
	prober.Go(func() {
		for waiting.Sleep(ctx, renewEvery) {
			h.probe(ctx, api)
		}
	})
	tick := time.NewTicker(pollEvery)
	defer tick.Stop()
	for lastFault := ""; ; {
		stopping := ctx.Err() != nil
		err := h.step(context.WithoutCancel(ctx), !stopping)
		if err != nil && err.Error() != lastFault {
			h.log.Warn("cannot take part in holding the address", "error", err)
		}
		if lastFault = fmt.Sprint(err); stopping {
			return
		}
		<-tick.C
	}
}

func (h *holder) probe(ctx context.Context, api *http.Client) {
	err := apiproxy.Probe(ctx, api, netip.AddrPortFrom(h.own, catalog.APIServerPort).String())
	var last probes
	if p := h.probes.Load(); p != nil {
		last = *p
	}
	if err != nil && last.failures == 0 && ctx.Err() == nil {
		h.log.Warn("this master's API server is not ready", "error", err)
	}
	h.probes.Store(new(last.after(err == nil, time.Now())))
}

func (h *holder) step(ctx context.Context, willing bool) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	record, err := h.etcd.ReadVIP(ctx, h.address)
	if err != nil {
		return err
	}
	var step Step
	now := time.Now()
	switch h.state, step = Next(h.state, Observed{record, willing && h.probes.Load().healthy(now), now}); step {
	case StandBy:
		return h.drop()
	case Release:
		if err = h.drop(); err == nil {
			_, err = h.etcd.SwapVIP(ctx, h.address, record, "")
		}
	case Challenge:
		_, err = h.etcd.SwapVIP(ctx, h.address, record, record.Holder)
	case Write:
		err = h.write(ctx, record)
	}
	return err
}

func (h *holder) write(ctx context.Context, record etcd.VIPRecord) error {
	sent := time.Now()
	accepted, err := h.etcd.SwapVIP(ctx, h.address, record, h.state.Self)
	if errors.Is(err, etcd.ErrFull) && record.Holder == h.state.Self {
		// Users need the API to delete what fills etcd.
		accepted, err = h.etcd.ConfirmVIP(ctx, h.address, record)
	}
	if !accepted {
		return err
	}
	l, err := findLink(h.own)
	if err != nil {
		return err
	}
	var life time.Duration
	if h.state, life = Accepted(h.state, sent, time.Now()); life == 0 {
		return nil
	}
	if err := l.hold(h.address, life); err != nil {
		return err
	}
	// The process may have been frozen just before the kernel got the address.
	if lifetime(time.Since(sent)) < life {
		return h.drop()
	}
	if h.heldSince.IsZero() || record.Holder != h.state.Self {
		h.heldSince = time.Now()
		h.log.Info("hold the address", "address", h.address, "link", l.Attrs().Name)
	}
	if time.Since(h.heldSince) > announceFor && time.Since(h.announcedAt) < announceEvery {
		return nil
	}
	h.announcedAt = time.Now()
	return l.announce(h.address)
}

func (h *holder) drop() error {
	if !h.heldSince.IsZero() {
		h.heldSince = time.Time{}
		h.log.Info("give the address up", "address", h.address)
	}
	l, err := findLink(h.own)
	if err != nil {
		return err
	}
	return l.drop(h.address)
}
