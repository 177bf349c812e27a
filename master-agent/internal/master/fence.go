package master

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"coven/master-agent/internal/volumes"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/shared/storage"
	"coven/shared/waiting"
)

const (
	// detachPatience is how long a removal waits for a node's volumes to come off
	// before it takes the next step.
	detachPatience = 30 * time.Second
	fenceTimeout   = time.Minute
)

// serveVolumes provisions, attaches and resizes while the cluster has a Ceph.
func (l *leader) serveVolumes(ctx context.Context) {
	for waiting.Sleep(ctx, retryEvery) {
		if l.Store.Ledger().Storage == nil {
			continue
		}
		connected, disconnect := context.WithCancel(ctx)
		ended := make(chan error, 1)
		go func() {
			defer disconnect()
			ended <- volumes.Run(connected, volumes.Config{
				Client: l.keys.Kube.Typed(), Socket: storage.ControllerSocket, Log: l.Log.With("phase", "volumes"), Fence: l.fence, Fenced: l.fenced,
			})
		}()
		for said := ""; l.Store.Ledger().Storage != nil && waiting.Sleep(connected, time.Second); {
			err := l.liftFences(connected)
			if err != nil && err.Error() != said && connected.Err() == nil {
				l.Log.Warn("cannot lift a fence", "error", err)
			}
			said = fmt.Sprint(err)
		}
		disconnect()
		if err := <-ended; err != nil && !errors.Is(err, context.Canceled) {
			l.Log.Warn("cannot serve volumes", "error", err)
			waiting.Sleep(ctx, dutyEvery)
		}
	}
}

func nodeNamed(l ledger.Ledger, name string) (ledger.Grant, bool) {
	grants := l.Select(func(g ledger.Grant) bool { return g.Node == name })
	if len(grants) == 0 {
		return ledger.Grant{}, false
	}
	return grants[0], true
}

func (l *leader) fenced(name string) bool {
	v := l.Store.View()
	g, granted := nodeNamed(v.Ledger, name)
	return !granted || g.Removal == ledger.Evicted || v.FenceOn(g) != ledger.Version{}
}

func runFence(ctx context.Context, verb string, addresses []netip.Addr, handles []string) error {
	ctx, cancel := context.WithTimeout(ctx, fenceTimeout)
	defer cancel()
	args := []string{verb, "--config", storage.ControllerConfig}
	for _, a := range addresses {
		args = append(args, "--address="+a.String())
	}
	for _, h := range handles {
		args = append(args, "--volume="+h)
	}
	_, err := node.RunDriver[struct{}](ctx, nil, args...)
	return err
}

// noteFence commits a node's fence before Ceph hears of it, so that no fence is
// ever forgotten, and so that the node's addresses outlast its grant.
func (l *leader) noteFence(ctx context.Context, g ledger.Grant) error {
	v := l.Store.View()
	f := ledger.Fence{Unit: g.Unit, Node: g.Node, Addresses: v.CephAddresses(g)}
	if slices.ContainsFunc(v.Fences, func(old ledger.Fence) bool { return old.Unit == g.Unit }) {
		return nil
	}
	f.Shared = slices.ContainsFunc(v.Nodes(), func(other ledger.Grant) bool { return other.Unit != g.Unit && v.Covers(f, other) })
	return l.change(fmt.Sprintf("fence %s at %s", g.Unit, f.Addresses), func() error {
		return l.commit(ctx, func(current ledger.Ledger) (ledger.Ledger, error) { return ledger.AddFence(current, f) })
	})
}

func (l *leader) fence(ctx context.Context, name string, handles []string) error {
	l.fencing.Lock()
	defer l.fencing.Unlock()
	if g, granted := nodeNamed(l.Store.Ledger(), name); granted {
		if err := l.noteFence(ctx, g); err != nil {
			return err
		}
	}
	// A node with neither grant nor fence was removed with no volume on it.
	v := l.Store.View()
	for _, f := range v.Fences {
		switch {
		case f.Node != name || f.Shared && v.Spent(f):
		case f.Shared:
			return fmt.Errorf("cannot fence %s: Ceph sees another node at its address, as through NAT; start its machine, or remove the unit and run the unfence action once the machine is off", f.Unit)
		default:
			if err := runFence(ctx, "fence", f.Addresses, handles); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *leader) liftFences(ctx context.Context) error {
	l.fencing.Lock()
	defer l.fencing.Unlock()
	v := l.Store.View()
	for _, f := range v.Fences {
		if !v.Spent(f) {
			continue
		}
		// Its kubelet would mount again what is still attached, and about to move.
		if l.nodes.OutOfService(f.Node) {
			if attached, err := volumes.Attached(ctx, l.keys.Kube.Typed(), f.Node); err != nil || len(attached) > 0 {
				continue
			}
		}
		free := slices.DeleteFunc(slices.Clone(f.Addresses), func(a netip.Addr) bool {
			return slices.ContainsFunc(v.Fences, func(other ledger.Fence) bool { return other.Since != f.Since && slices.Contains(other.Addresses, a) })
		})
		// One at a time, so that the last fence on an address frees it.
		return l.change("lift the fence of "+string(f.Unit), func() error {
			if len(free) > 0 {
				if err := runFence(ctx, "unfence", free, nil); err != nil {
					return err
				}
			}
			return l.commit(ctx, func(current ledger.Ledger) (ledger.Ledger, error) { return ledger.LiftFence(current, f) })
		})
	}
	return nil
}

// releaseVolumes gets a departing node's volumes off it while its Node exists,
// since Kubernetes would wait six minutes afterwards. A Ceph that is away holds
// up the volumes of a dead node, behind the fence, and not its removal.
func (l *leader) releaseVolumes(ctx context.Context, g ledger.Grant) error {
	if l.Store.Ledger().Storage == nil {
		return nil
	}
	attached, err := volumes.Attached(ctx, l.keys.Kube.Typed(), g.Node)
	if err != nil || len(attached) == 0 {
		return err
	}
	if l.detaching[g].IsZero() {
		l.detaching[g] = time.Now()
	}
	overdue := time.Since(l.detaching[g]) > detachPatience
	waiting := fmt.Errorf("waiting for volumes to detach: %s", strings.Join(attached, ", "))
	// A fence would cost a healthy node the writes that it is still flushing.
	if g.Removal == ledger.Leaving {
		if overdue {
			return cmp.Or(l.keys.Kube.Vacate(ctx, g.Node, l.change), fmt.Errorf("%w; stop the pods that still use them on %s", waiting, g.Node))
		}
		return waiting
	}
	if err := l.noteFence(ctx, g); err != nil {
		return err
	}
	if err := l.keys.Kube.DeclareLost(ctx, g.Node, l.change); err != nil || overdue {
		return err
	}
	return waiting
}

// releaseRestored does the same for the Node of a removed unit, which a restore has
// brought back with its volumes. If the unit needed a fence, it got one as it was removed.
func (l *leader) releaseRestored(ctx context.Context, name string) error {
	if l.Store.Ledger().Storage == nil {
		return nil
	}
	attached, err := volumes.Attached(ctx, l.keys.Kube.Typed(), name)
	if err != nil || len(attached) == 0 {
		return err
	}
	return cmp.Or(l.keys.Kube.DeclareLost(ctx, name, l.change), fmt.Errorf("waiting for volumes to detach from %s: %s", name, strings.Join(attached, ", ")))
}

// cleaned takes a removed unit's word that its machine holds no mount.
func (m *master) cleaned(ctx context.Context, c agent.Caller, _ struct{}) (struct{}, error) {
	_, err := m.propose(ctx, ledger.Proposal{Clear: c.Removed})
	return struct{}{}, err
}

func (m *master) unfence(ctx context.Context, args catalog.Args, _ func(string)) (api.Results, error) {
	unit, err := ledger.ParseUnit(args[catalog.ParamUnit])
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(m.Store.Ledger().Fences, func(f ledger.Fence) bool { return f.Unit == unit }) {
		return nil, fmt.Errorf("%s is not fenced; status lists those that are", unit)
	}
	if _, err := m.propose(ctx, ledger.Proposal{Clear: unit}); err != nil {
		return nil, err
	}
	return api.Results{"unit": string(unit), "status": "lifting"}, nil
}
