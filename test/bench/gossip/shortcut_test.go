package gossip

import (
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"coven/shared/gossip"
	"coven/shared/ledger"
	"coven/shared/relation"
)

// Each unit repeats the arrival of each member up to 16 times, which for a thousand
// units takes many minutes of CPU. So outside the measurements, a large pool gets
// through that in huge packets that are not compressed.

// enlarge gives units such packets, until restore is called.
func (c *cluster) enlarge(units ...unit) (restore func()) {
	if len(c.units) <= smallPool {
		return func() {}
	}
	set := func(packetBytes int, compress bool) {
		synctest.Wait()
		for _, u := range units {
			u.list.UDPBufferSize, u.list.EnableCompression = packetBytes, compress
		}
	}
	size, compress := units[0].list.UDPBufferSize, units[0].list.EnableCompression
	set(1<<20, false)
	return func() { set(size, compress) }
}

// drainTime is enough rounds to send a broadcast 16 times, to three peers in each.
func drainTime() time.Duration { return 6 * gossip.DefaultTiming().Gossip }

// form starts the units on both sides of the cut, and lets each side find its members.
func (c *cluster) form(loaded *relation.Store) {
	c.net.cut.Store(true)
	c.net.jumbo.Store(true)
	defer c.net.jumbo.Store(false)
	for i := range c.units {
		c.start(i, clone(loaded))
		defer c.enlarge(c.units[i])()
		// The units' rounds are out of step, as on machines.
		time.Sleep(time.Duration(c.net.pick(1+2000/len(c.units))) * time.Millisecond)
	}
	c.awaitMembers()
	time.Sleep(drainTime())
}

// flush has the network drop what is left to repeat, once all units know it.
func (c *cluster) flush() {
	defer c.enlarge(c.units...)()
	time.Sleep(drainTime())
}

// clone copies an idle store, without its listeners. The copies share their decoded records: a thousand stores
// that each verified and kept a thousand records would take too much time and memory.
func clone(s *relation.Store) *relation.Store {
	synctest.Wait()
	copied := new(relation.Store)
	to := reflect.ValueOf(copied).Elem()
	to.Set(reflect.ValueOf(s).Elem())
	for field, value := range to.Fields() {
		// This makes an unexported field writable.
		value = reflect.NewAt(value.Type(), value.Addr().UnsafePointer()).Elem()
		switch {
		case field.Type == reflect.TypeFor[[]func(relation.Update)]():
			value.SetZero()
		case value.Kind() == reflect.Map:
			own := reflect.MakeMapWithSize(value.Type(), value.Len())
			for key, element := range value.Seq2() {
				own.SetMapIndex(key, element)
			}
			value.Set(own)
		}
	}
	return copied
}

func TestACloneChangesApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{model: newModel(t, masters+1)}
		original := c.load()
		before, copied := original.Digest(), clone(original)
		want := func(s *relation.Store, digest relation.Digest) {
			t.Helper()
			if got := s.Digest(); !reflect.DeepEqual(got, digest) {
				t.Errorf("the store has %v; want %v", got, digest)
			}
		}
		want(copied, before)
		news := relation.Batch{Ledger: c.nextLedger(), Records: []ledger.Signed{c.nextRecord(0)}}
		check(t, copied.Merge(news))
		want(original, before)
		check(t, original.Merge(news))
		want(original, copied.Digest())
	})
}
