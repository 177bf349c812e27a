package master

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"coven/master-agent/internal/controlplane"
	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/membership"
	"coven/master-agent/internal/secrets"
	"coven/shared/health"
	"coven/shared/ledger"
	"coven/shared/node"
	"coven/shared/node/rollout"
	"coven/shared/node/serving"
	"coven/shared/relation"
	"coven/shared/waiting"
)

const (
	retryEvery = 200 * time.Millisecond
	// dutyEvery is the slow timer of the leader's work, and busyEvery that of work under way.
	dutyEvery      = 5 * time.Second
	busyEvery      = 500 * time.Millisecond
	dutyTimeout    = 20 * time.Second
	unwellPatience = 30 * time.Second
)

func (m *master) wakeDuties() {
	select {
	case m.duties <- struct{}{}:
	default:
	}
}

// background follows the ledger in etcd, and stands for election.
func (m *master) background(ctx context.Context) {
	// Informers log each lost connection, which the phases report already.
	klog.SetLogger(logr.Discard())
	m.Store.Listen(func(relation.Update) { m.wakeDuties() })
	var wg sync.WaitGroup
	repeat := func(what string, f func(*secrets.Keys, *etcd.Client) error) {
		wg.Go(func() {
			for waiting.Sleep(ctx, retryEvery) {
				keys, c, err := m.secrets.OwnEtcd()
				if err == nil {
					err = f(keys, c)
				}
				if err != nil {
					m.Log.Debug("cannot "+what, "error", err)
				}
			}
		})
	}
	wg.Go(func() { m.hearing.watch(ctx) })
	repeat("follow the ledger", func(_ *secrets.Keys, c *etcd.Client) error { return c.WatchLedger(ctx, m.Accept) })
	repeat("stand for election", func(keys *secrets.Keys, c *etcd.Client) error {
		if !m.mayLead() {
			return nil
		}
		return c.Lead(ctx, m.Name, func(ctx context.Context, term int64) {
			(&leader{master: m, keys: keys, etcd: c}).run(ctx, term)
		})
	})
	wg.Wait()
}

// mayLead keeps a departing master from being the one that removes itself, and
// has one that is unwell give way, since its passes stop short of the add-ons.
func (m *master) mayLead() bool {
	v := m.Store.View()
	if g, granted := v.Grant(m.Name); !granted || !g.Alive() || !(etcd.Folder{}).Data().Of(v.Cluster) {
		return false
	}
	// It could commit nothing, and would act on less than the ledger says.
	if m.Store.Outdated() != nil {
		return false
	}
	if m.hearing.better.Load() != nil {
		return false
	}
	own := v.Records[m.Name]
	unwell := !controlPlaneWorks(own) && time.Since(own.Status.Since) > unwellPatience
	return !unwell || !slices.ContainsFunc(v.Masters(), func(g ledger.Grant) bool { return m.isWell(v, g) })
}

// clusterPhases find trouble of the cluster as a whole, which no other master would escape.
var clusterPhases = []string{node.StoragePhase, node.CloudPhase, extrasPhase, rollout.Phase, dnsPhase, addonHealthPhase, serving.PhaseName}

// controlPlaneWorks reports whether a master has no fault of its own.
func controlPlaneWorks(r relation.Record) bool {
	own := func(c health.Condition) bool { return !slices.Contains(clusterPhases, c.Phase) }
	return r.Status.State != "" && !slices.ContainsFunc(r.Health().Faults(), own)
}

// isWell reports whether another master stays, answers and is active.
func (m *master) isWell(v relation.View, g ledger.Grant) bool {
	return g.Unit != m.Name && g.Alive() && controlPlaneWorks(v.Records[g.Unit]) &&
		(m.Alive == nil || slices.Contains(m.Alive(), g.Unit))
}

// leader is a master during one term.
type leader struct {
	*master
	keys        *secrets.Keys
	etcd        *etcd.Client
	nodes       *kube.Nodes
	etcdMembers *membership.Members
	// detaching holds since when each departing node's volumes are waited for. Force
	// changes the grant, and so starts the wait anew.
	detaching map[ledger.Grant]time.Time
	// fencing keeps a fence from being lifted while it is made.
	fencing sync.Mutex
}

func (l *leader) run(ctx context.Context, term int64) {
	if !l.mayLead() {
		return
	}
	l.Log.Info("lead the masters", "term", term)
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	l.nodes, l.etcdMembers = l.keys.Kube.WatchNodes(l.wakeDuties), l.members(l.keys)
	l.detaching = map[ledger.Grant]time.Time{}
	l.term.Store(term)
	l.Wake()
	defer func() {
		l.term.Store(0)
		l.departures.Store(nil)
		l.rolling.Store(nil)
		l.Wake()
		cancel()
		wg.Wait()
	}()
	wg.Go(func() { l.keys.Keeper.Run(ctx) })
	wg.Go(func() { l.serveVolumes(ctx) })
	wg.Go(func() { l.tendLedger(ctx) })
	wg.Go(func() {
		// An informer that starts before the API server backs off for seconds.
		if controlplane.AwaitAPIServer(ctx) == nil {
			l.nodes.Run(ctx)
		}
	})
	// This gives the first revision its time. The next commit or reading makes up for a failure.
	_ = l.etcd.Remember(ctx, l.Store.Ledger().Spec)
	for said := ""; l.mayLead(); {
		busy, err := l.work(ctx)
		if now := fmt.Sprint(err); err != nil && now != said && ctx.Err() == nil {
			l.Log.Warn("cannot do the leader's duties", "error", err)
		}
		said = fmt.Sprint(err)
		pause := dutyEvery
		if busy || err != nil {
			pause = busyEvery
		}
		if !waiting.Sleep(ctx, retryEvery/4) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-l.duties:
		case <-time.After(pause):
		}
	}
}

func (l *leader) work(ctx context.Context) (busy bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, dutyTimeout)
	defer cancel()
	err = errors.Join(l.tendNodes(ctx), l.etcdMembers.DropStalledLearner(ctx, func(u ledger.Unit) bool { return !slices.Contains(l.Alive(), u) }))
	progress := l.removeDeparting(ctx)
	if old := l.departures.Swap(&progress); old == nil || !slices.Equal(*old, progress) {
		l.Wake()
	}
	waits, rolling := l.roll(ctx)
	if old := l.rolling.Swap(&waits); old == nil || !reflect.DeepEqual(*old, waits) {
		l.Wake()
	}
	return len(progress) > 0 || rolling, err
}

func (l *leader) change(what string, do func() error) error {
	err := do()
	if err == nil {
		l.Log.Info(what, "phase", "leader")
	}
	return err
}

// tendNodes marks the nodes of granted units, and deletes any that a removed
// unit registered before its credentials stopped working.
func (l *leader) tendNodes(ctx context.Context) error {
	current := l.Store.Ledger()
	var errs []error
	granted := map[string]bool{}
	for _, g := range current.Nodes() {
		granted[g.Node] = true
		if m := marks(l.keys, current, g); l.nodes.Lacks(g.Node, m) {
			if err := l.keys.Kube.Mark(ctx, g.Node, m, l.change); !kube.IsNotFound(err) {
				errs = append(errs, err)
			}
		}
	}
	for _, r := range current.Revoked {
		if !granted[r.Node] && l.nodes.Has(r.Node) {
			errs = append(errs, l.sweep(ctx, r.Node))
		}
	}
	return errors.Join(errs...)
}

// sweep asks etcd first: a new unit may have been granted the name just now.
func (l *leader) sweep(ctx context.Context, name string) error {
	signed, err := l.etcd.Ledger(ctx)
	if err == nil {
		err = l.Accept(signed)
	}
	if err != nil || slices.ContainsFunc(l.Store.Ledger().Nodes(), func(g ledger.Grant) bool { return g.Node == name }) {
		return err
	}
	if err := l.releaseRestored(ctx, name); err != nil {
		return err
	}
	return l.change("delete node "+name+", whose unit was removed", func() error { return l.keys.Kube.DeleteNode(ctx, name) })
}
