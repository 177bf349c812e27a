// Package model holds Juju's rules: the controller's records, the hook that
// each unit runs next, and the hook tools. It runs nothing and never blocks.
// Its caller takes a Context from Next, runs it, passes tool calls to Call, and
// ends it with Finish. Nothing here is safe for concurrent use.
package model

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	random "math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/juju/charm/v12"
)

// The versions of Juju that a State can play.
const (
	Juju3 = "3.6"
	Juju4 = "4.0"
)

// Config says how a State behaves.
type Config struct {
	Version string
	// Seed 0 gives the plain order of hooks, and any other shuffles it.
	Seed uint64
	// Violation is told of each thing that a correct charm never does.
	Violation func(text string)
}

// State is one Juju model.
type State struct {
	// KeepMachines keeps a machine whose last unit is gone.
	KeepMachines bool

	records   *records
	scheduler *scheduler
	journal   *journal
	leaks     leaks

	contexts map[string]*Context
	// allowed has the unit and the hook of each failure that is no violation.
	allowed map[[2]string]bool
	history map[string][]string
}

// Link is a machine's network interface.
type Link struct {
	Name, MAC string
	Address   netip.Prefix
}

type machine struct {
	id   string
	link Link
	on   bool
	// holder has the machine's lock, and last is the unit that had it before.
	holder *Context
	last   *unit
}

func (m *machine) provisioned() bool { return m.link.Address.IsValid() }

type application struct {
	name  string
	charm *Charm
	// revision counts refreshes and new resources.
	revision  int
	options   charm.Settings
	resources map[string]Resource
	leader    *unit
	version   string
	dying     bool
}

type unit struct {
	name    string
	app     *application
	machine *machine
	dying   bool

	workload, message string
	since             time.Time
	setStatus         bool
	ports             ports
	state             map[string]string

	// The rest is what the unit's agent knows.
	charm                                *Charm
	revision                             int
	config                               charm.Settings
	installed, started, stopped, removed bool
	rebooted                             bool
	toldLeader, toldFollower             bool
	views                                map[int]*view
	tracked                              map[string]*tracking

	running *Context
	// queued must run next, and failed waits to be resolved.
	queued, failed *hook
	spare          []hook
	jobs           []*Job
}

// New returns an empty model.
func New(cfg Config) (*State, error) {
	cfg.Version = cmp.Or(cfg.Version, Juju3)
	if cfg.Version != Juju3 && cfg.Version != Juju4 {
		return nil, fmt.Errorf("cannot play Juju %s: only %s and %s are known", cfg.Version, Juju3, Juju4)
	}
	db := &records{
		version: cfg.Version, uuid: newUUID(),
		machines: map[string]*machine{}, apps: map[string]*application{}, units: map[string]*unit{},
		relations: map[int]*relation{}, secrets: map[string]*secret{}, counters: map[string]int{},
	}
	s := &State{
		records: db, scheduler: &scheduler{records: db}, journal: &journal{violation: cfg.Violation},
		contexts: map[string]*Context{}, allowed: map[[2]string]bool{}, history: map[string][]string{},
	}
	s.leaks = leaks{report: s.journal.violate, texts: map[string]string{}, needles: map[string]string{}}
	if cfg.Seed != 0 {
		s.scheduler.dice = random.New(random.NewPCG(cfg.Seed, 0))
	}
	return s, nil
}

func newUUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // It never fails.
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// Hostname is the name that Juju gives a machine.
func (s *State) Hostname(machine string) string {
	return "juju-" + s.records.uuid[len(s.records.uuid)-6:] + "-" + machine
}

// Log returns up to n of the latest lines about hooks and what they printed.
func (s *State) Log(n int) []string {
	return slices.Clone(s.journal.log[max(0, len(s.journal.log)-n):])
}

func appOf(unit string) string {
	app, _, _ := strings.Cut(unit, "/")
	return app
}

// byNumber orders the names of units, or of machines, so that 2 is before 10.
func byNumber(a, b string) int {
	number := func(name string) (string, int) {
		i := strings.LastIndex(name, "/") + 1
		n, _ := strconv.Atoi(name[i:]) // A name without a number counts as 0.
		return name[:i], n
	}
	appA, numberA := number(a)
	appB, numberB := number(b)
	return cmp.Or(cmp.Compare(appA, appB), cmp.Compare(numberA, numberB))
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K {
	keys := slices.AppendSeq(make([]K, 0, len(m)), maps.Keys(m))
	slices.Sort(keys)
	return keys
}

func (u *unit) setWorkload(state, message string) {
	u.workload, u.message, u.since = state, message, time.Now()
}
