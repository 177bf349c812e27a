package upkeep

import (
	"net/netip"
	"time"

	"coven/master-agent/internal/etcd"
)

const (
	// reserve is the free space below the quota that Coven needs to write the ledger while etcd is full.
	// A member with less restarts with a quota of its database's size plus extension.
	reserve   = 4 << 20
	extension = 16 << 20
	// A database is defragmented for tidiness when this much of it, and half of it, is unused.
	worthShrinking = 100 << 20
	tidyEvery      = time.Hour
	// restFactor keeps a member from spending more than a small part of its time on defragmenting.
	restFactor = 10
	// longRest is longer than a change of the model should wait for the next defragmentation.
	longRest = 30 * time.Second
)

// step is what a master does next about its member's space.
type step int

const (
	nothing step = iota
	disarm
	compact
	defragment
	extend
)

// space is what a master knows of its member's database.
type space struct {
	etcd.Status
	// asked is the spec's quota. The member may run with another: an older one, or an extended one.
	asked int64
	full  bool
}

func (s space) limit() int64 { return min(s.asked, s.Quota) }

func (s space) hasRoom() bool { return etcd.Fits(s.Bytes, s.limit()) }

func (s space) nearlyFull() bool { return s.Bytes >= s.limit()/5*4 }

func lacksReserve(size, quota int64) bool { return size+reserve > quota }

// history is what a master has done so far to free space in its etcd member.
type history struct {
	// compacted and defragmented are the etcd revisions at which the master last took each step while etcd
	// was full. They keep it from repeating a step when nothing was written since.
	compacted, defragmented int64
	// ended, took and left are the last defragmentation's end time, its duration, and the database's size after it.
	ended time.Time
	took  time.Duration
	left  int64
}

func decide(s space, h history, now time.Time) step {
	rest := restFactor*h.took - now.Sub(h.ended)
	rested := rest <= 0
	unused := s.Bytes - s.InUse
	if !s.full {
		pressing := s.nearlyFull() && unused >= s.limit()/10 && rested
		untidy := unused >= max(worthShrinking, s.Bytes/2) && now.Sub(h.ended) >= tidyEvery
		if pressing || untidy {
			return defragment
		}
		return nothing
	}
	switch {
	case s.hasRoom():
		return disarm
	case h.defragmented != 0 && lacksReserve(h.left, s.Quota) && (h.defragmented == s.Revision || !rested):
		return extend
	case h.defragmented == s.Revision:
		return nothing
	case h.compacted != s.Revision:
		// The API server cannot compact a full etcd: it must write first.
		return compact
	case rested || etcd.Fits(s.InUse, s.limit()):
		// InUse lags behind a compaction, so only a defragmentation shows how much room there is.
		return defragment
	case s.Bytes >= s.Quota && rest > longRest:
		// Coven's own writes have used the reserve up.
		return extend
	}
	return nothing
}

// makesRoom reports whether a full member may still free space without an operator. That includes one
// that does nothing now because it waits out the pause before its first defragmentation.
func makesRoom(next step, h history) bool { return next != nothing || h.defragmented == 0 }

// mayExtend reports whether a member may restart with a reserve now. It waits for a rollout, for a member that is
// down and for those with lower addresses, but not for ever. Members stop waiting one by one, so that they do not restart together.
func mayExtend(self netip.Addr, others []etcd.Voter, rolling bool, waited time.Duration) bool {
	heldUp, timeout := rolling, downTimeout
	for _, v := range others {
		before := v.Address.Less(self)
		if before {
			timeout += downTimeout / 2
		}
		heldUp = heldUp || !v.Healthy || before && lacksReserve(v.Status.Bytes, v.Status.Quota)
	}
	return !heldUp || waited >= timeout
}
