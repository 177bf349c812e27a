// Package balancer runs the operator's API proxy as a process of its own. A kubeconfig names
// one server, and naming this one lets it outlast any single master. The process holds
// a lock while it lives, and ends when its configuration file is removed.
package balancer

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

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/node/apiproxy"
	"coven/shared/suggest"
	"coven/shared/waiting"
)

// Command is the argument that makes coven the balancer.
const Command = "api-balancer"

const (
	configFile  = "balancer.json"
	addressFile = "balancer-address.json"
	lockFile    = "balancer.lock"
	// listenerFD is the first of a child's extra files.
	listenerFD = 3
)

// Balancer is the balancer of one model, which need not be running.
type Balancer struct {
	// Model is the model's name, and Dir its folder.
	Model, Dir string
	// Gateway gives the address to listen at.
	Gateway func() (netip.Addr, error)
}

func (b Balancer) path(name string) string { return filepath.Join(b.Dir, name) }

// SetBackends tells the balancer, if the model has one, where the API servers are.
func (b Balancer) SetBackends(backends []netip.AddrPort) error {
	config, err := host.LoadOptional[apiproxy.Config](b.path(configFile))
	if err != nil || config.CA == "" {
		return nil //nolint:nilerr // Start writes a damaged file anew.
	}
	config.Backends = backends
	return host.Save(b.path(configFile), config)
}

// Restart brings back a balancer that the model had, as after a reboot.
func (b Balancer) Restart(ctx context.Context, backends []netip.AddrPort) error {
	config, err := host.LoadOptional[apiproxy.Config](b.path(configFile))
	if err == nil && config.CA != "" {
		_, err = b.Start(ctx, backends, config.CA)
	}
	return err
}

// Start starts the balancer unless it runs, and returns its address.
func (b Balancer) Start(ctx context.Context, backends []netip.AddrPort, ca string) (address netip.AddrPort, err error) {
	if err := host.Save(b.path(configFile), apiproxy.Config{Backends: backends, CA: ca}); err != nil {
		return address, err
	}
	// The holder of the lock may be another command that is just starting it.
	for range 50 {
		lock, err := host.TryLock(b.path(lockFile))
		if err == nil {
			address, err = host.LoadOptional[netip.AddrPort](b.path(addressFile))
		}
		if lock != nil {
			if err == nil {
				address, err = b.spawn(ctx, address, lock)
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

func (b Balancer) listen(ctx context.Context, address netip.AddrPort) (*net.TCPListener, error) {
	candidates := []netip.AddrPort{address}
	// The address is in kubeconfigs, so only the first start may choose one.
	if !address.IsValid() {
		gateway, err := b.Gateway()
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
		err = errors.New("the model's network is down; run: " + suggest.Command(b.Model, "machine start --all"))
	}
	return nil, err
}

func (b Balancer) spawn(ctx context.Context, address netip.AddrPort, lock *os.File) (netip.AddrPort, error) {
	l, err := b.listen(ctx, address)
	if err != nil {
		return address, err
	}
	defer l.Close()
	if address, err = netip.ParseAddrPort(l.Addr().String()); err != nil {
		return address, err
	}
	if err := host.Save(b.path(addressFile), address); err != nil {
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
	cmd := exec.CommandContext(context.WithoutCancel(ctx), self, Command, b.path(configFile))
	cmd.Dir, cmd.ExtraFiles, cmd.SysProcAttr = "/", []*os.File{socket, lock}, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return address, err
	}
	return address, cmd.Process.Release()
}

// Serve is the body of the balancer's process. tunnel is nil if the masters can be dialled directly.
func Serve(ctx context.Context, configPath string, tunnel apiproxy.Dial) error {
	l, err := net.FileListener(os.NewFile(listenerFD, "listener"))
	if err != nil {
		return fmt.Errorf("coven starts %s by itself: %w", Command, err)
	}
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	watcher.Go(func() {
		defer cancel()
		for host.Exists(configPath) && ctx.Err() == nil {
			waiting.Sleep(ctx, 250*time.Millisecond)
		}
	})
	if tunnel == nil {
		return apiproxy.Serve(ctx, l, configPath, slog.New(slog.DiscardHandler))
	}
	return apiproxy.ServeVia(ctx, l, configPath, slog.New(slog.DiscardHandler), tunnel)
}

// Stop ends the balancer, and waits for it. A later Start listens at the same address.
func (b Balancer) Stop(ctx context.Context) error {
	for range 200 {
		if err := os.RemoveAll(b.path(configFile)); err != nil {
			return err
		}
		if lock, err := host.TryLock(b.path(lockFile)); err != nil {
			return err
		} else if lock != nil {
			return lock.Close()
		}
		if !waiting.Sleep(ctx, 50*time.Millisecond) {
			break
		}
	}
	return fmt.Errorf("the process \"coven %s\" of model %s does not end; kill it", Command, b.Model)
}

// Reset is Stop, and lets a later Start choose another address.
func (b Balancer) Reset(ctx context.Context) error {
	return errors.Join(b.Stop(ctx), os.RemoveAll(b.path(addressFile)))
}
