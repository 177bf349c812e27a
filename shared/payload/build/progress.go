package build

import (
	"fmt"
	"runtime"
	"sync"
	"time"
)

// The steps of a build, in order. A build skips those it does not need.
const (
	StepWaiting     = "waiting for another build"
	StepPackages    = "downloading the other architecture's packages"
	StepDownloading = "downloading modules"
	StepFetching    = "downloading the release"
	StepCompiling   = "compiling packages"
	StepLinking     = "linking programs"
	StepAssembling  = "assembling the payload"
)

// Progress says how far a build is.
type Progress struct {
	Step string
	// Done and Total count what the step names. Total is 0 if it is not known.
	Done, Total int
	// Remaining is for the whole build, and 0 if it is not known.
	Remaining time.Duration
}

// String returns a line such as "compiling packages: 120 of 3400, about 9 min left".
func (p Progress) String() string {
	line := p.Step
	switch {
	case p.Total > 0:
		line += fmt.Sprintf(": %d of %d", p.Done, p.Total)
	case p.Done > 0:
		line += fmt.Sprintf(": %d", p.Done)
	}
	switch {
	case p.Remaining >= 90*time.Second:
		line += fmt.Sprintf(", about %d min left", p.Remaining.Round(time.Minute)/time.Minute)
	case p.Remaining > 0:
		line += fmt.Sprintf(", about %d s left", max(p.Remaining.Round(5*time.Second), 5*time.Second)/time.Second)
	}
	return line
}

const (
	// coldCost is the processor time of a build with empty caches.
	coldCost = 1700 * time.Second
	// serialCost is the part of it that more cores do not shorten.
	serialCost = 45 * time.Second
	// priorCost is how much work must be seen before the observed speed weighs as much as the assumed one.
	priorCost = 30 * time.Second
	// reportInterval is the least time between two reports of one step.
	reportInterval = time.Second
)

// Estimate returns about how long a build takes here with empty caches.
func Estimate() time.Duration {
	return serialCost + (coldCost-serialCost)/time.Duration(runtime.GOMAXPROCS(0))
}

// compileCost and linkCost guess processor time. The meter corrects their scale
// by the speed it observes, so only their proportions matter.
func compileCost(sourceBytes int64) time.Duration {
	return 170*time.Millisecond + time.Duration(sourceBytes)*8*time.Microsecond
}

func linkCost(packages int) time.Duration {
	return time.Duration(packages) * 4 * time.Millisecond
}

// task is a package to compile or a program to link.
type task struct {
	module, name string
	link         bool
}

type tally struct{ done, total int }

// meter turns the events of concurrent go commands into one series of reports.
type meter struct {
	report func(Progress)
	now    func() time.Time

	mu sync.Mutex
	// unplanned counts the modules whose tasks are not known yet.
	unplanned       int
	downloads       int
	packages, links tally
	pending         map[task]time.Duration
	// spent is the cost of the tasks finished since the plan was complete.
	spent      time.Duration
	planned    time.Time
	lastStep   string
	lastReport time.Time
}

func newMeter(report func(Progress), modules int) *meter {
	return &meter{report: report, now: time.Now, unplanned: modules, pending: make(map[task]time.Duration)}
}

func (m *meter) downloading() { m.update(func() { m.downloads++ }) }

// tick reports progress without an event, which keeps the estimate current.
func (m *meter) tick() { m.update(func() {}) }

// expect adds the tasks of one module, with their costs.
func (m *meter) expect(tasks map[task]time.Duration) {
	m.update(func() {
		for t, cost := range tasks {
			m.pending[t] = cost
			m.tallyOf(t).total++
		}
		m.unplanned--
		m.planned, m.spent = m.now(), 0
	})
}

func (m *meter) finish(t task) {
	m.update(func() {
		if cost, ok := m.pending[t]; ok {
			delete(m.pending, t)
			m.spent += cost
			m.tallyOf(t).done++
		}
	})
}

// finishModule marks a module's remaining tasks as done. Another go command may have compiled those packages first.
func (m *meter) finishModule(module string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for t := range m.pending {
		if t.module == module {
			delete(m.pending, t)
			m.tallyOf(t).done++
		}
	}
}

func (m *meter) tallyOf(t task) *tally {
	if t.link {
		return &m.links
	}
	return &m.packages
}

func (m *meter) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	p, now := m.progress(), m.now()
	if p.Step != "" && (p.Step != m.lastStep || now.Sub(m.lastReport) >= reportInterval) {
		m.lastStep, m.lastReport = p.Step, now
		m.report(p)
	}
}

func (m *meter) progress() Progress {
	switch {
	case m.unplanned > 0 && m.downloads == 0:
		return Progress{}
	case m.unplanned > 0:
		return Progress{Step: StepDownloading, Done: m.downloads}
	case m.packages.done < m.packages.total:
		return Progress{Step: StepCompiling, Done: m.packages.done, Total: m.packages.total, Remaining: m.remaining()}
	}
	return Progress{Step: StepLinking, Done: m.links.done, Total: m.links.total, Remaining: m.remaining()}
}

func (m *meter) remaining() time.Duration {
	var left time.Duration
	for _, cost := range m.pending {
		left += cost
	}
	elapsed := m.now().Sub(m.planned) + priorCost/time.Duration(runtime.GOMAXPROCS(0))
	return time.Duration(float64(left) * float64(elapsed) / float64(m.spent+priorCost))
}
