package simulation

import (
	"crypto/ed25519"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"coven/shared/ledger"

	"golang.org/x/sync/errgroup"
)

var (
	steps = flag.Int("steps", 10000, "how many steps to simulate")
	seed  = flag.Uint64("seed", 1, "the seed of the first model; each further model takes the next")
	trace = flag.Bool("history", false, "print the whole history of a model that fails")
)

const (
	// modelSteps is how many steps one model lives, before its faults end and it must settle.
	modelSteps = 125
	// stepEvents is how many events follow the fault or change that a step may begin with.
	stepEvents = 25
	// shownHistory is how many lines of history a failure prints.
	shownHistory = 60
	maxFailures  = 3
)

func TestSimulation(t *testing.T) {
	var (
		mu       sync.Mutex
		counts   = map[string]int{}
		failures atomic.Int32
		models   errgroup.Group
	)
	models.SetLimit(runtime.GOMAXPROCS(0))
	for i := uint64(0); i*modelSteps < uint64(*steps) && failures.Load() < maxFailures; i++ {
		models.Go(func() error {
			w := newWorld(*seed + i)
			failure := w.live()
			mu.Lock()
			defer mu.Unlock()
			for what, n := range w.counts {
				counts[what] += n
			}
			if failure != "" {
				failures.Add(1)
				history := w.history
				if !*trace {
					history = history[max(0, len(history)-shownHistory):]
				}
				t.Errorf("seed %d: %s\nRepeat it with: make simulate STEPS=%d SEED=%[1]d\n%[4]s", *seed+i, failure, modelSteps, strings.Join(history, "\n"))
			}
			return nil
		})
	}
	_ = models.Wait() // The failures are reported above.
	for _, what := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%8d  %s", counts[what], what)
	}
	// A simulation that no longer reaches the dangerous acts would pass for no good reason.
	for _, what := range dangerous {
		if counts[what] == 0 && *steps >= 10000 && !t.Failed() {
			t.Errorf("in %d steps, nothing came to %q", *steps, what)
		}
	}
}

var dangerous = []string{
	"promote", "remove a voter", "restart etcd", "give a turn", "halt", "revoke", "block", "unblock", "mount",
	"restore from a backup", "recover the quorum", "restore on a new machine", "take etcd back in time",
	"end a rotation", "rotate without a worker", "make a key in a restore",
}

func TestASeedRepeatsItsHistory(t *testing.T) {
	a, b := newWorld(*seed), newWorld(*seed)
	if a.live() != b.live() || !slices.Equal(a.history, b.history) {
		t.Error("two runs from one seed differ")
	}
}

// violation ends a model's life.
type violation string

// world is one model with all that surrounds it.
type world struct {
	rand *rand.Rand
	now  time.Time
	// faulty is set until the faults end.
	faulty bool
	// delays is how many calls of a hundred are slow.
	delays int
	// event counts the events, and lastFault is the one at which something last broke.
	event, lastFault int
	keysMade         int

	machines []*machine
	clusters []*cluster
	// cut has the pairs of machines between which no packet goes from the first to the second.
	cut      map[[2]*machine]bool
	gossip   []message
	kube     kubernetes
	operator operator
	record   record

	tasks   []*task
	running *task

	opened  map[string]ledger.Ledger
	history []string
	counts  map[string]int
}

func newWorld(seed uint64) *world {
	return &world{rand: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(2e9, 0), faulty: true, cut: map[[2]*machine]bool{}, counts: map[string]int{}, opened: map[string]ledger.Ledger{}}
}

// live runs the model's whole life, and returns what went wrong, or "".
func (w *world) live() (failure string) {
	defer func() {
		r := recover()
		if v, ok := r.(violation); ok {
			failure = string(v)
		} else if r != nil {
			failure = fmt.Sprintf("panic: %v\n%s", r, debug.Stack())
		}
		w.endTasks(func(*task) bool { return true })
	}()
	w.delays = 1 + w.rand.IntN(6)
	w.deploy()
	mix := w.disturbances()
	for range modelSteps {
		w.disturb(mix)
		w.run(stepEvents)
	}
	w.settle()
	return ""
}

// run has that many things happen, and checks the invariants after each.
func (w *world) run(events int) {
	for range events {
		w.event++
		switch n := w.rand.IntN(100); {
		case n < 58:
			w.resume()
		case n < 72:
			w.startWork()
		case n < 88:
			w.spreadGossip()
		case n < 94:
			w.kubernetesActs()
		default:
			w.tick()
		}
		w.check()
	}
}

func (w *world) tick() {
	w.now = w.now.Add(time.Duration(500+w.rand.IntN(2000)) * time.Millisecond)
	for _, c := range w.clusters {
		w.replicate(c)
		w.elect(c)
	}
	for _, m := range w.machines {
		if w.listen(m); m.hasAgent() {
			w.askWhileCutOff(m)
		}
	}
	w.operatorActs()
}

func (w *world) clock() time.Time { return w.now }

// chance is true in that many cases of a hundred.
func (w *world) chance(percent int) bool { return w.rand.IntN(100) < percent }

// pick returns one of the items that match, or the zero value.
func pick[T any](w *world, items []T, match func(T) bool) (picked T) {
	n := 0
	for _, item := range items {
		if match(item) {
			if n++; w.rand.IntN(n) == 0 {
				picked = item
			}
		}
	}
	return picked
}

func (w *world) log(format string, args ...any) {
	w.history = append(w.history, fmt.Sprintf("%5ds  ", w.now.Unix()-2e9)+fmt.Sprintf(format, args...))
}

func (w *world) fail(format string, args ...any) { panic(violation(fmt.Sprintf(format, args...))) }

// must is for errors that only a bug can cause.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// open reads a ledger that the model's key has signed.
func (w *world) open(signed ledger.Signed) ledger.Ledger {
	signature := string(signed[:ed25519.SignatureSize])
	if _, known := w.opened[signature]; !known {
		w.opened[signature] = must(ledger.Open(ledger.KeyOf(modelKey), signed))
	}
	return w.opened[signature]
}
