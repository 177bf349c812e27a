package upkeep

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"coven/master-agent/internal/etcd"
	"coven/shared/agent/phase"
	"coven/shared/spec"
)

const (
	mib = 1 << 20
	gib = 1 << 30
)

func TestTheAutomaticQuotaSuitsTheMachine(t *testing.T) {
	for _, c := range []struct {
		name string
		machine
		want int64
	}{
		{"a small machine gets etcd's own", machine{memory: 2 * gib, disk: 20 * gib}, 2 * gib},
		{"8 GiB as a kernel reports them", machine{memory: 7700 * mib, disk: 100 * gib}, 4 * gib},
		{"16 GiB", machine{memory: 15600 * mib, disk: 100 * gib}, 8 * gib},
		{"never more than advised", machine{memory: 512 * gib, disk: 4096 * gib}, 8 * gib},
		{"a small disk", machine{memory: 64 * gib, disk: 40 * gib}, 4 * gib},
		{"restored data that is larger than the machine suggests", machine{memory: 4 * gib, disk: 40 * gib, database: 3 * gib}, 4 * gib},
	} {
		if got := autoQuota(c.machine); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, etcd.Size(got), etcd.Size(c.want))
		}
	}
}

func TestWhatAMasterDoesAboutItsSpace(t *testing.T) {
	now := time.Now()
	at := func(bytes, inUse, quota int64, full bool) space {
		return space{Status: etcd.Status{Bytes: bytes * mib, InUse: inUse * mib, Quota: quota * mib, Revision: 9}, asked: quota * mib, full: full}
	}
	extended := at(1000, 1000, 1200, true)
	extended.asked = 1000 * mib
	unlimited := at(5000, 4000, 0, true)
	unlimited.asked, unlimited.Quota = spec.NoQuota, spec.NoQuota
	tired := history{compacted: 9, defragmented: 5, ended: now.Add(-time.Minute), took: time.Minute}
	for _, c := range []struct {
		name string
		space
		history
		want step
	}{
		{"a small database is left alone", at(90, 5, 2048, false), history{}, nothing},
		{"one that is mostly unused shrinks", at(400, 100, 2048, false), history{}, defragment},
		{"but not after every compaction", at(400, 100, 2048, false), history{ended: now.Add(-5 * time.Minute)}, nothing},
		{"near the quota less is enough", at(900, 750, 1000, false), history{ended: now.Add(-5 * time.Minute)}, defragment},
		{"near the quota with nothing to gain", at(900, 880, 1000, false), history{}, nothing},
		{"full: the history goes first", at(1000, 1000, 1000, true), history{}, compact},
		{"full: then the file shrinks", at(1000, 1000, 1000, true), history{compacted: 9}, defragment},
		{"full: nothing more to gain", at(990, 990, 1000, true), history{compacted: 9, defragmented: 9}, nothing},
		{"full: objects were deleted", at(990, 990, 1000, true), history{compacted: 5, defragmented: 5}, compact},
		{"full: a few deletions wait", at(990, 980, 1000, true), tired, nothing},
		{"full: enough deletions do not", at(990, 500, 1000, true), tired, defragment},
		{"full with no reserve", at(999, 999, 1000, true), history{compacted: 9, defragmented: 9, left: 999 * mib}, extend},
		{"the reserve is used up, and the next defragmentation is far off", at(1001, 992, 1000, true), tired, extend},
		{"the reserve is used up, and the next is near", at(1001, 998, 1000, true), history{compacted: 9, defragmented: 5, ended: now, took: time.Second, left: 990 * mib}, nothing},
		{"an extension is no room", extended, history{compacted: 9, defragmented: 9, left: 1000 * mib}, nothing},
		{"room again", at(800, 800, 1000, true), history{}, disarm},
		{"the quota was switched off", unlimited, history{}, disarm},
	} {
		if got := decide(c.space, c.history, now); got != c.want {
			t.Errorf("%s: got step %d, want %d", c.name, got, c.want)
		}
	}
}

func TestNoTwoMastersBeginToDefragmentAtOnce(t *testing.T) {
	const masters = 3
	for now := time.Unix(1e9, 0); now.Before(time.Unix(1e9+20, 0)); now = now.Add(50 * time.Millisecond) {
		for rank := range masters {
			begins := now.Add(untilSlot(now, rank, masters))
			if untilSlot(begins, rank, masters) != 0 {
				t.Fatalf("master %d waits until %s, and may not begin then", rank, begins)
			}
			for other := range masters {
				if wait := untilSlot(begins, other, masters); other != rank && wait < slotMargin {
					t.Fatalf("master %d begins %s after master %d", other, wait, rank)
				}
			}
		}
	}
}

func TestDataIsGivenUpOnlyIfTheOthersAreAMajority(t *testing.T) {
	up, down := etcd.Voter{Healthy: true}, etcd.Voter{}
	for want, cases := range map[bool][][]etcd.Voter{
		true:  {{up, up}, {up, up, up, down}},
		false: {nil, {up}, {up, down}, {up, up, down}, {up, up, down, down}},
	} {
		for _, others := range cases {
			if canSpare(others) != want {
				t.Errorf("with %d of %d others healthy: want %t", len(healthy(others)), len(others), want)
			}
		}
	}
}

func TestOnlyRunsOfOnePodCountAsCrashes(t *testing.T) {
	var runs []string
	for _, log := range []string{"old/4.log", "old/5.log", "new/0.log", "new/0.log", "new/1.log"} {
		runs = withRun(runs, log)
	}
	if want := []string{"new/0.log", "new/1.log"}; !slices.Equal(runs, want) {
		t.Errorf("got %v, want %v", runs, want)
	}
}

func TestFullMembersRestartOneAtATime(t *testing.T) {
	address := func(n byte) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, n}) }
	member := func(n byte, healthy bool, quota int64) etcd.Voter {
		return etcd.Voter{Member: etcd.Member{Address: address(n)}, Healthy: healthy, Status: etcd.Status{Bytes: 64 * mib, InUse: 32 * mib, Quota: quota}}
	}
	full, extended := int64(64*mib), int64(80*mib)
	for _, c := range []struct {
		name    string
		self    byte
		others  []etcd.Voter
		rolling bool
		waited  time.Duration
		want    bool
	}{
		{"the first", 1, []etcd.Voter{member(2, true, full), member(3, true, full)}, false, 0, true},
		{"the second waits", 2, []etcd.Voter{member(1, true, full), member(3, true, full)}, false, 0, false},
		{"the second follows", 2, []etcd.Voter{member(1, true, extended), member(3, true, full)}, false, 0, true},
		{"a member is down", 1, []etcd.Voter{member(2, false, 0), member(3, true, full)}, false, time.Minute, false},
		{"a rollout is stuck", 1, []etcd.Voter{member(2, true, full), member(3, true, full)}, true, downTimeout, true},
		{"the second does not give up with the first", 2, []etcd.Voter{member(1, true, full), member(3, true, full)}, true, downTimeout, false},
		{"the first has no agent", 2, []etcd.Voter{member(1, true, full), member(3, true, full)}, false, 2 * downTimeout, true},
	} {
		if got := mayExtend(address(c.self), c.others, c.rolling, c.waited); got != c.want {
			t.Errorf("%s: got %t", c.name, got)
		}
	}
}

func TestAMasterWarnsBeforeEtcdIsFull(t *testing.T) {
	for used, want := range map[int64]bool{790 * mib: false, 810 * mib: true} {
		p := new(phase.Pass)
		err := report(p, space{Status: etcd.Status{Bytes: used, InUse: used, Quota: 1000 * mib}, asked: 1000 * mib}, false)
		c, warned := p.Record.Conditions.Find(codeNearlyFull)
		if err != nil || warned != want || warned && (c.IsFault() || !strings.Contains(c.Fix, "etcd-quota=")) {
			t.Errorf("at %s: %+v, %v", etcd.Size(used), p.Record.Conditions, err)
		}
	}
}

func TestAFullMemberThatRestsIsStillMakingRoom(t *testing.T) {
	now := time.Now()
	s := space{Status: etcd.Status{Bytes: 65 << 20, InUse: 62 << 20, Quota: 64 << 20, Revision: 9}, asked: 64 << 20, full: true}
	resting := history{compacted: 9, ended: now, took: time.Second}
	if next := decide(s, resting, now); next != nothing || !makesRoom(next, resting) {
		t.Errorf("while it rests, the next step is %d, and makesRoom says %t", next, makesRoom(next, resting))
	}
	s.Quota = 81 << 20
	tried := history{compacted: 9, defragmented: 9, ended: now, took: time.Second, left: 62 << 20}
	if next := decide(s, tried, now); makesRoom(next, tried) {
		t.Errorf("it has tried everything, but is making room by step %d", next)
	}
}
