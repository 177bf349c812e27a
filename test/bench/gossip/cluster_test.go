package gossip

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"coven/shared/gossip"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// patience, on the virtual clock, only ends a run that has failed.
const patience = 15 * time.Minute

// cluster is a model's units on a network. Odd and even units are its two sides.
type cluster struct {
	*model
	net   *network
	units []unit
	// news is what was published since all units last agreed.
	news relation.Digest
}

type unit struct {
	*gossip.Pool
	store *relation.Store
	stop  func()
	list  *memberlist.Config
}

func (c *cluster) start(i int, store *relation.Store) {
	g := c.ledger.Grants[i]
	var list *memberlist.Config
	pool, err := gossip.Listen(gossip.Config{
		Unit: g.Unit, Bind: g.Gossip(), Key: private("gossip").Seed(), Store: store, Log: slog.New(slog.DiscardHandler),
		Locate: ledger.Grant.Gossip, Timing: gossip.DefaultTiming(),
		Adjust: func(m *memberlist.Config) { list, m.Transport = m, c.net.listen(g.Gossip(), i%2) },
	})
	check(c.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		if err := pool.Run(ctx); err != nil {
			c.t.Error(err)
		}
	})
	c.units[i] = unit{pool, store, func() { cancel(); wg.Wait() }, list}
}

func (c *cluster) stop() {
	var wg sync.WaitGroup
	for _, u := range c.units {
		if u.stop != nil {
			wg.Go(u.stop)
		}
	}
	wg.Wait()
	// memberlist does not wait for its probes and streams, which end by their timeouts.
	time.Sleep(patience)
}

func (c *cluster) anyMaster() int { return c.net.pick(masters) }
func (c *cluster) anyWorker() int { return masters + c.net.pick(len(c.units)-masters) }

func (c *cluster) publish(i int) {
	check(c.t, c.units[i].store.MergeRecord(c.nextRecord(i)))
	if c.news.Records == nil {
		c.news.Records = map[ledger.Unit]uint64{}
	}
	name := c.ledger.Grants[i].Unit
	c.news.Records[name] = c.counters[name]
}

func (c *cluster) commit() {
	check(c.t, c.units[c.anyMaster()].store.MergeLedger(c.nextLedger()))
	c.news.Ledger = c.ledger.Version
}

// await returns once done has held for each unit. It asks at that interval.
func (c *cluster) await(what string, interval time.Duration, done func(i int) bool) {
	deadline := time.Now().Add(patience)
	for i := range c.units {
		for ; !done(i); time.Sleep(interval) {
			if time.Now().After(deadline) {
				c.t.Fatalf("gave up waiting until %s %s", c.ledger.Grants[i].Unit, what)
			}
		}
	}
}

// spread waits until the last unit has all the news, and returns how long that took.
func (c *cluster) spread() time.Duration {
	start := time.Now()
	c.await("has the news", 5*time.Millisecond, func(i int) bool { return !c.units[i].store.Behind(c.news) })
	c.news = relation.Digest{}
	return time.Since(start)
}

// awaitMembers waits until each unit sees just those that it can reach.
func (c *cluster) awaitMembers() {
	c.await("sees its peers", 50*time.Millisecond, func(i int) bool {
		want := len(c.units)
		if c.net.cut.Load() {
			want = (want + 1 - i%2) / 2
		}
		return len(c.units[i].Reachable()) == want
	})
}

// settle waits until broadcasts have died down. Probes alone take about three
// packets a second from each unit, and a unit with news sends thirty.
func (c *cluster) settle() {
	const window, quiet = 250 * time.Millisecond, 5
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		before := c.net.packets.Load()
		time.Sleep(window)
		if float64(c.net.packets.Load()-before) < quiet*window.Seconds()*float64(len(c.units)) {
			return
		}
	}
	c.t.Fatal("gave up waiting until the pool is quiet")
}

// verify compares what each unit holds with what was written, byte for byte.
func (c *cluster) verify() {
	for i, u := range c.units {
		held := u.store.Since(relation.Digest{})
		if !bytes.Equal(held.Ledger, c.newest.Ledger) || !slices.EqualFunc(held.Records, c.newest.Records, slices.Equal) {
			c.t.Fatalf("%s lacks the newest of something", c.ledger.Grants[i].Unit)
		}
	}
}
