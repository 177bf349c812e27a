// Package vip keeps the API's virtual address on one healthy master.
//
// The holder rewrites a record in etcd twice a second. After each write it gives the kernel the address for a
// short lifetime, so the address goes by itself if the holder is cut off, frozen or killed. Another master takes
// over once the record has stood still for longer than that lifetime. No two clocks need to agree.
//
// An etcd lease would be too slow: etcd starts all leases afresh when its own leader dies.
package vip

import (
	"time"

	"coven/master-agent/internal/etcd"
)

const (
	// pollEvery is how often each master reads the record, and renewEvery how often the holder writes it.
	pollEvery  = 250 * time.Millisecond
	renewEvery = 2 * pollEvery
	// takeoverAfter is how long after a write the writer's address is gone for certain.
	takeoverAfter = 4 * time.Second
	// maxLifetime is the longest lifetime that the address gets. It outlasts most of etcd's elections.
	maxLifetime = 2 * time.Second
	// expirySlack is how late an address may go. The kernel looks for expired ones at most once a second.
	expirySlack = 1250 * time.Millisecond
	// readyFor is how long a passed probe of the API server counts, unless strikes probes in a row fail sooner.
	readyFor = 3 * time.Second
	strikes  = 2
)

// Step is what a master does next.
type Step int

// The steps.
const (
	// StandBy takes the address off this machine, if it is there.
	StandBy Step = iota
	// Rest does nothing: the holder has just renewed.
	Rest
	// Write puts this master in the record, to claim the address or to renew it.
	Write
	// Release takes the address off this machine, and then clears the record so that another master need not wait.
	Release
	// Challenge rewrites the record of a holder that could not write it. The holder must then renew by writing, or lose the address.
	Challenge
)

// State is what one master remembers between steps.
type State struct {
	Self string

	// seen is the last record, and seenAt is when it was first read.
	seen   etcd.VIPRecord
	seenAt time.Time
	// wroteAt is when the last accepted write was sent.
	wroteAt time.Time
}

// Observed is what a master finds before a step.
type Observed struct {
	Record etcd.VIPRecord
	// Healthy is set if this master's API server is ready.
	Healthy bool
	// Now is a time after the record was read.
	Now time.Time
}

// Next chooses a master's step.
func Next(s State, o Observed) (State, Step) {
	if o.Record != s.seen || s.seenAt.IsZero() {
		s.seen, s.seenAt = o.Record, o.Now
	}
	mine := o.Record.Holder == s.Self
	switch {
	case !o.Healthy && mine:
		return s, Release
	case !o.Healthy:
		return s, StandBy
	case mine && o.Now.Sub(s.wroteAt) < renewEvery-pollEvery/2:
		return s, Rest
	case mine || o.Record.Holder == "":
		return s, Write
	case o.Now.Sub(s.seenAt) < takeoverAfter:
		return s, StandBy
	case !o.Record.Renewing:
		return s, Challenge
	}
	return s, Write
}

// Accepted notes that etcd took a write, and returns the lifetime that the address may get now. Zero means none.
func Accepted(s State, sent, now time.Time) (State, time.Duration) {
	s.wroteAt = sent
	return s, lifetime(now.Sub(sent))
}

// lifetime is what is left of takeoverAfter, some time after a write was sent. The kernel counts in whole seconds.
func lifetime(elapsed time.Duration) time.Duration {
	return min(max(takeoverAfter-expirySlack-elapsed, 0).Truncate(time.Second), maxLifetime)
}

// probes is how this master's API server has answered of late.
type probes struct {
	passedAt time.Time
	failures int
}

func (p probes) after(passed bool, now time.Time) probes {
	if passed {
		return probes{passedAt: now}
	}
	return probes{p.passedAt, p.failures + 1}
}

func (p probes) healthy(now time.Time) bool {
	return p.failures < strikes && now.Sub(p.passedAt) < readyFor
}
