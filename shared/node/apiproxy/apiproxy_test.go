package apiproxy

import (
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"testing"
)

func TestConnectionsLeaveAFailedServerAndReturnWhenItHeals(t *testing.T) {
	for name, fault := range map[string]health{"unready": unready, "hung": hung} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a, b := r.server("a", ready), r.server("b", ready)
			r.start(a, b)
			c := r.reach("a")
			a.set(fault)
			r.awaitCut(c)
			c = r.reach("b")

			a.set(ready)
			b.set(fault)
			r.awaitCut(c)
			r.reach("a")
		})
	}
}

func TestAProxyThatHasJustStartedHoldsClientsForAReadyServer(t *testing.T) {
	r := newRig(t)
	r.opening = patience
	r.start(r.refusing())
	c := r.dial()
	r.configure(r.ca, r.server("late", ready))
	if got := c.ask(); got != "late" {
		t.Errorf("the client that came first got %q", got)
	}
}

func TestReadyServersComeFirstAndShareTheLoad(t *testing.T) {
	p := &proxy{}
	for i := range 4 {
		p.backends = append(p.backends, &backend{})
		p.backends[i].ready.Store(i >= 2)
	}
	first := map[*backend]bool{}
	for range 100 {
		all, anyReady := p.candidates()
		if len(all) != 4 || !anyReady || !all[0].ready.Load() || !all[1].ready.Load() {
			t.Fatal("a server that is not ready came before one that is")
		}
		first[all[0]] = true
	}
	if len(first) != 2 {
		t.Errorf("%d servers came first", len(first))
	}
}

func TestAServerThatRefusesConnectionsIsPassedOver(t *testing.T) {
	r := newRig(t)
	// Neither is ready, so either may be tried first.
	r.start(r.server("a", unready), r.refusing())
	answered := 0
	for range 40 {
		if r.dial().ask() == "a" {
			answered++
		}
	}
	// A starved machine may time a dial out; without failover half would fail.
	if answered < 36 {
		t.Errorf("%d of 40 connections were served", answered)
	}
}

func TestConnectionsStayWhenThereIsNoBetterServer(t *testing.T) {
	r := newRig(t)
	a := r.server("a", unready)
	// A server of another cluster is no better, whatever it answers.
	own := r.cert
	r.cert, _ = selfSigned(t)
	foreign := r.server("foreign", ready)
	r.cert = own
	r.start(a, r.server("b", unready), foreign)
	c := r.reach("a")
	if r.awaitProbes(a, strikes+1); c.ask() != "a" {
		t.Error("the connection was cut")
	}
}

func TestReloadTouchesOnlyTheServersThatChanged(t *testing.T) {
	r := newRig(t)
	// With none ready, no probe cuts a connection, however late it is.
	a, b, c := r.server("a", unready), r.server("b", unready), r.server("c", unready)
	r.start(a, b)
	toA, toB := r.reach("a"), r.reach("b")
	r.configure(r.ca, b, c)
	r.awaitCut(toA)
	r.reach("c")
	if toB.ask() != "b" {
		t.Error("a connection to a server that stays was cut")
	}
}

func TestTheLastGoodConfigurationStaysInForce(t *testing.T) {
	for name, damage := range map[string]func(*rig, *server){
		"missing":   func(r *rig, _ *server) { check(r.t, os.Remove(r.path)) },
		"cut short": func(r *rig, _ *server) { check(r.t, os.Truncate(r.path, 10)) },
		"bad CA":    func(r *rig, s *server) { r.configure("x", s) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a := r.server("a", ready)
			r.start(a)
			c := r.reach("a")
			damage(r, a)
			// The file is reread more often than a server is probed.
			goal := a.probes.Load() + 2
			eventually(t, "the file is reread", func() bool {
				if c.ask() != "a" {
					t.Fatal("the connection was cut")
				}
				return a.probes.Load() >= goal
			})
			r.configure(r.ca, r.server("b", ready))
			r.reach("b")
			r.stop()
		})
	}
}

func TestStoppingCutsConnections(t *testing.T) {
	r := newRig(t)
	r.start(r.server("a", ready))
	c := r.reach("a")
	if r.stop(); c.ask() != "" {
		t.Error("a connection outlived the proxy")
	}
}

func TestServeNeedsAConfigurationToStart(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	if err := Serve(t.Context(), l, newRig(t).path, slog.New(slog.DiscardHandler)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	if err := l.Close(); !errors.Is(err, net.ErrClosed) {
		t.Error("the listener was left open")
	}
}
