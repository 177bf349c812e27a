package model

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"coven/cli/provider/remote"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/node/apiproxy"
	"coven/shared/waiting"
)

// A kubeconfig names one server. So that it outlasts any one master, a process
// of the operator's balances between them, on the host's address in the model's
// network, or on loopback if the masters are remote. It holds a lock while it lives, and ends when its file is removed.

// BalancerCommand is the argument that makes coven the balancer.
const BalancerCommand = "api-balancer"

const (
	balancerFile        = "balancer.json"
	balancerAddressFile = "balancer-address.json"
	balancerLockFile    = "balancer.lock"
	// listenerFD is the first of a child's extra files.
	listenerFD = 3
)

// steerBalancer tells the balancer, if there is one, of the masters.
func (m *Model) steerBalancer() error {
	config, err := host.LoadOptional[apiproxy.Config](m.path(balancerFile))
	if err != nil || config.CA == "" {
		return nil //nolint:nilerr // startBalancer writes a damaged file anew.
	}
	config.Backends = m.store.View().APIServers()
	return host.Save(m.path(balancerFile), config)
}

// RestartBalancer brings back a balancer that the model had, as after a reboot.
func (m *Model) RestartBalancer(ctx context.Context) error {
	config, err := host.LoadOptional[apiproxy.Config](m.path(balancerFile))
	if err == nil && config.CA != "" {
		_, err = m.startBalancer(ctx, config.CA)
	}
	return err
}

// tryBalancerLock returns the locked file, or nil if a balancer holds it.
func (m *Model) tryBalancerLock() (*os.File, error) {
	lock, err := os.OpenFile(m.path(balancerLockFile), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		return lock, nil
	} else if errors.Is(err, unix.EWOULDBLOCK) {
		err = nil
	}
	return nil, errors.Join(err, lock.Close())
}

func (m *Model) startBalancer(ctx context.Context, ca string) (address netip.AddrPort, err error) {
	if err := host.Save(m.path(balancerFile), apiproxy.Config{Backends: m.store.View().APIServers(), CA: ca}); err != nil {
		return address, err
	}
	// The holder of the lock may be another command that is just starting it.
	for range 50 {
		lock, err := m.tryBalancerLock()
		if err == nil {
			address, err = host.LoadOptional[netip.AddrPort](m.path(balancerAddressFile))
		}
		if lock != nil {
			if err == nil {
				address, err = m.spawnBalancer(ctx, address, lock)
			}
			err = errors.Join(err, lock.Close())
		}
		if err != nil {
			return address, fmt.Errorf("cannot start the balancer in front of the masters: %w", err)
		}
		if address.IsValid() || !waiting.Sleep(ctx, 100*time.Millisecond) {
			break
		}
	}
	if !address.IsValid() {
		return address, errors.New("the balancer in front of the masters does not start")
	}
	return address, nil
}

func (m *Model) listen(ctx context.Context, address netip.AddrPort) (*net.TCPListener, error) {
	candidates := []netip.AddrPort{address}
	// The address is in kubeconfigs, so only the first start may choose one.
	if !address.IsValid() {
		gateway, err := m.hostAddress()
		if err != nil {
			return nil, err
		}
		candidates = []netip.AddrPort{netip.AddrPortFrom(gateway, catalog.APIServerPort), netip.AddrPortFrom(gateway, 0)}
	}
	var err error
	for _, c := range candidates {
		var l *net.TCPListener
		if l, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(c)); err == nil {
			return l, ctx.Err()
		}
	}
	if errors.Is(err, unix.EADDRNOTAVAIL) {
		err = errors.New("the model's network is down; run: " + m.command("machine start --all"))
	}
	return nil, err
}

func (m *Model) spawnBalancer(ctx context.Context, address netip.AddrPort, lock *os.File) (netip.AddrPort, error) {
	l, err := m.listen(ctx, address)
	if err != nil {
		return address, err
	}
	defer l.Close()
	if address, err = netip.ParseAddrPort(l.Addr().String()); err != nil {
		return address, err
	}
	if err := host.Save(m.path(balancerAddressFile), address); err != nil {
		return address, err
	}
	socket, err := l.File()
	if err != nil {
		return address, err
	}
	defer socket.Close()
	self, err := os.Executable()
	if err != nil {
		return address, err
	}
	cmd := exec.CommandContext(context.WithoutCancel(ctx), self, BalancerCommand, m.path(balancerFile))
	cmd.Dir, cmd.ExtraFiles, cmd.SysProcAttr = "/", []*os.File{socket, lock}, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return address, err
	}
	return address, cmd.Process.Release()
}

// ServeBalancer is the life of the process that spawnBalancer starts.
func ServeBalancer(ctx context.Context, configPath string) error {
	l, err := net.FileListener(os.NewFile(listenerFD, "listener"))
	if err != nil {
		return fmt.Errorf("coven starts %s by itself: %w", BalancerCommand, err)
	}
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	watcher.Go(func() {
		defer cancel()
		for host.Exists(configPath) && ctx.Err() == nil {
			waiting.Sleep(ctx, pollEvery)
		}
	})
	machines := remote.Open(remote.Config{Dir: filepath.Join(filepath.Dir(configPath), remoteDir)})
	if s, err := machines.Settings(); err != nil || s.Provider == "" || s.Provider == LocalProvider {
		return errors.Join(err, apiproxy.Serve(ctx, l, configPath, slog.New(slog.DiscardHandler)))
	}
	return apiproxy.ServeVia(ctx, l, configPath, slog.New(slog.DiscardHandler), func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
		return machines.Dial(ctx, to, func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
			return (&net.Dialer{Timeout: 2 * time.Second}).DialContext(ctx, "tcp", to.String())
		})
	})
}

func (m *Model) stopBalancer(ctx context.Context) error {
	for range 200 {
		if err := os.RemoveAll(m.path(balancerFile)); err != nil {
			return err
		}
		if lock, err := m.tryBalancerLock(); err != nil {
			return err
		} else if lock != nil {
			return lock.Close()
		}
		if !waiting.Sleep(ctx, 50*time.Millisecond) {
			break
		}
	}
	return fmt.Errorf("the process \"coven %s\" of model %s does not end; kill it", BalancerCommand, m.Name)
}
