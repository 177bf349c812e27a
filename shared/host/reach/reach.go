// Package reach tests whether machines can reach one another's ports, to find a firewall before anything is installed.
package reach

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// tryTimeout allows for two lost TCP SYN packets.
	tryTimeout     = 5 * time.Second
	resendInterval = 250 * time.Millisecond
)

var ping = []byte("coven: is this port open?")

// Port is one port of one machine.
type Port struct {
	UDP     bool           `json:"udp,omitempty"`
	Address netip.AddrPort `json:"address"`
}

func (p Port) network() string {
	if p.UDP {
		return "udp"
	}
	return "tcp"
}

// String names the protocol and the port, without the address.
func (p Port) String() string {
	if p.UDP {
		return fmt.Sprint("UDP port ", p.Address.Port())
	}
	return fmt.Sprint("TCP port ", p.Address.Port())
}

// Failure is a port that cannot be opened or reached.
type Failure struct {
	Port  Port   `json:"port"`
	Cause string `json:"cause"`
}

func failure(p Port, err error) Failure {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return Failure{p, errno.Error()}
	}
	return Failure{p, "no answer"}
}

// Listen answers Try on the ports until stop is called.
func Listen(ctx context.Context, ports []Port) (stop func(), failures []Failure) {
	var open []io.Closer
	var serving sync.WaitGroup
	for _, p := range ports {
		socket, serve, err := listen(ctx, p)
		if err != nil {
			failures = append(failures, failure(p, err))
			continue
		}
		open = append(open, socket)
		serving.Go(serve)
	}
	return func() {
		for _, socket := range open {
			_ = socket.Close() // Nothing was written to it.
		}
		serving.Wait()
	}, failures
}

func listen(ctx context.Context, p Port) (socket io.Closer, serve func(), err error) {
	var config net.ListenConfig
	if !p.UDP {
		l, err := config.Listen(ctx, p.network(), p.Address.String())
		return l, func() {
			for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
				_ = conn.Close() // Only the handshake matters.
			}
		}, err
	}
	conn, err := config.ListenPacket(ctx, p.network(), p.Address.String())
	return conn, func() {
		buffer := make([]byte, len(ping))
		for n, from, err := conn.ReadFrom(buffer); err == nil; n, from, err = conn.ReadFrom(buffer) {
			// The reply differs from the ping, so two listeners cannot be made to answer each other forever.
			if bytes.Equal(buffer[:n], ping) {
				_, _ = conn.WriteTo([]byte("yes"), from) // The caller asks again.
			}
		}
	}, err
}

// Try calls each port from an address of this machine, and returns those that do not answer.
func Try(ctx context.Context, from netip.Addr, ports []Port) (failures []Failure) {
	errs := make([]error, len(ports))
	var g errgroup.Group
	g.SetLimit(256)
	for i, p := range ports {
		g.Go(func() error { errs[i] = try(ctx, netip.AddrPortFrom(from, 0), p); return nil })
	}
	_ = g.Wait() // The errors are in errs.
	for i, err := range errs {
		if err != nil {
			failures = append(failures, failure(ports[i], err))
		}
	}
	return failures
}

func try(ctx context.Context, from netip.AddrPort, p Port) error {
	dialer := net.Dialer{Timeout: tryTimeout, LocalAddr: net.TCPAddrFromAddrPort(from)}
	if p.UDP {
		dialer.LocalAddr = net.UDPAddrFromAddrPort(from)
	}
	conn, err := dialer.DialContext(ctx, p.network(), p.Address.String())
	if err != nil {
		return err
	}
	defer conn.Close()
	for i := 0; p.UDP && i < int(tryTimeout/resendInterval); i++ {
		if _, err = conn.Write(ping); err == nil {
			err = conn.SetReadDeadline(time.Now().Add(resendInterval))
		}
		if err == nil {
			_, err = conn.Read(make([]byte, len(ping)))
		}
		if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() {
			break
		}
	}
	return err
}
