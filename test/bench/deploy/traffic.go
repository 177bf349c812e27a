package main

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

const (
	loadPort = 9000
	// stallLimit is how long a connection that is allowed may make no progress.
	stallLimit = 5 * time.Second
)

var errNoAnswer = errors.New("no answer")

// endpoint is a running pod, in whose network namespace the benchmark opens sockets.
type endpoint struct {
	name    string
	address netip.Addr
	network netns.NsHandle
}

// enter runs f on a thread that is in the pod's network namespace.
func (e endpoint) enter(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own, err := netns.Get()
	if err != nil {
		return err
	}
	defer own.Close()
	if err := netns.Set(e.network); err != nil {
		return fmt.Errorf("cannot enter pod %s: %w", e.name, err)
	}
	return errors.Join(f(), netns.Set(own))
}

// route is the way from one pod to the load port of another.
type route struct{ from, to endpoint }

func (r route) String() string { return r.from.name + " to " + r.to.name }

// link drives both ends of a route from one thread. The kernel delivers each packet within
// the sender's call, so the time goes to the packets' path and not to waking another thread.
type link struct {
	listener int
	target   unix.SockaddrInet4
}

// open listens in one pod, and runs f in the other.
func (r route) open(f func(link) error) error {
	l := link{target: unix.SockaddrInet4{Addr: r.to.address.As4(), Port: loadPort}}
	err := r.to.enter(func() (err error) { l.listener, err = newSocket(); return err })
	if err != nil {
		return err
	}
	err = errors.Join(unix.SetsockoptInt(l.listener, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.Bind(l.listener, &l.target), unix.Listen(l.listener, 16))
	if err == nil {
		err = r.from.enter(func() error { return f(l) })
	}
	if err := errors.Join(err, unix.Close(l.listener)); err != nil {
		return fmt.Errorf("%s: %w", r, err)
	}
	return nil
}

// connects reports whether a new connection is answered in time.
func (r route) connects(within time.Duration) (bool, error) {
	err := r.open(func(l link) error { return l.handshake(within) })
	if errors.Is(err, errNoAnswer) {
		return false, nil
	}
	return err == nil, err
}

func newSocket() (int, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	return fd, os.NewSyscallError("socket", err)
}

func awaitSocket(fd int, event int16, within time.Duration) error {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: event}}, int(within.Milliseconds()))
		switch {
		case errors.Is(err, unix.EINTR):
		case err == nil && n == 0:
			return errNoAnswer
		default:
			return os.NewSyscallError("poll", err)
		}
	}
}

// connect makes a connection, and gives both its ends to f. It closes with a reset, which leaves
// no socket in TIME_WAIT. Conntrack also treats the next connection from the same port as a new one.
func (l link) connect(within time.Duration, f func(client, server int) error) error {
	client, err := newSocket()
	if err != nil {
		return err
	}
	server, err := l.establish(client, within)
	if err != nil {
		return errors.Join(err, unix.Close(client))
	}
	return errors.Join(f(client, server), unix.Close(client), unix.Close(server))
}

func (l link) establish(client int, within time.Duration) (server int, err error) {
	if err := unix.SetsockoptLinger(client, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}); err != nil {
		return 0, os.NewSyscallError("setsockopt", err)
	}
	if err := unix.Connect(client, &l.target); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		return 0, os.NewSyscallError("connect", err)
	}
	if err := awaitSocket(l.listener, unix.POLLIN, within); err != nil {
		return 0, err
	}
	server, _, err = unix.Accept4(l.listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
	return server, os.NewSyscallError("accept", err)
}

func (l link) handshake(within time.Duration) error {
	return l.connect(within, func(_, _ int) error { return nil })
}

// connectionRate returns new connections a second.
func (l link) connectionRate(period time.Duration) (float64, error) {
	return rate(period, func() (int, error) { return 1, l.handshake(stallLimit) })
}

// throughput returns the bytes a second of one connection.
func (l link) throughput(period time.Duration) (bytes float64, err error) {
	buffer := make([]byte, 128<<10)
	err = l.connect(stallLimit, func(client, server int) error {
		// Without this, the end of each write would wait for an acknowledgement.
		if err := unix.SetsockoptInt(client, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1); err != nil {
			return os.NewSyscallError("setsockopt", err)
		}
		bytes, err = rate(period, func() (int, error) { return transfer(client, server, buffer) })
		return err
	})
	return bytes, err
}

// transfer writes as much of the buffer as the socket takes, and reads all of that at the other end.
func transfer(client, server int, buffer []byte) (int, error) {
	if err := awaitSocket(client, unix.POLLOUT, stallLimit); err != nil {
		return 0, err
	}
	sent, err := unix.Write(client, buffer)
	if err != nil {
		return 0, os.NewSyscallError("write", err)
	}
	for left := sent; left > 0; {
		if err := awaitSocket(server, unix.POLLIN, stallLimit); err != nil {
			return 0, err
		}
		n, err := unix.Read(server, buffer)
		if err != nil {
			return 0, os.NewSyscallError("read", err)
		}
		left -= n
	}
	return sent, nil
}

// rate repeats a step for a period, and returns how much the steps did in a second.
func rate(period time.Duration, step func() (int, error)) (float64, error) {
	began, done := time.Now(), 0
	for time.Since(began) < period {
		n, err := step()
		if err != nil {
			return 0, err
		}
		done += n
	}
	return float64(done) / time.Since(began).Seconds(), nil
}
