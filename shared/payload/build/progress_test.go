package build

import (
	"testing"
	"time"
)

func TestProgressString(t *testing.T) {
	for want, p := range map[string]Progress{
		"waiting for another build":                    {Step: StepWaiting},
		"downloading modules: 7":                       {Step: StepDownloading, Done: 7},
		"compiling packages: 1 of 9, about 4 min left": {StepCompiling, 1, 9, 250 * time.Second},
		"linking programs: 0 of 2, about 5 s left":     {StepLinking, 0, 2, time.Second},
	} {
		if got := p.String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestMeterFollowsTheObservedSpeed(t *testing.T) {
	var last Progress
	now := epoch
	m := newMeter(func(p Progress) { last = p }, 1)
	m.now = func() time.Time { return now }
	first, second := task{name: "first"}, task{name: "second"}
	m.downloading()
	if last.Step != StepDownloading {
		t.Errorf("before the plan it reports %v", last)
	}
	m.expect(map[task]time.Duration{first: time.Hour, second: time.Hour})
	now = now.Add(3 * time.Hour)
	m.finish(first)
	if last.Done != 1 || last.Total != 2 || (last.Remaining-3*time.Hour).Abs() > 5*time.Minute {
		t.Errorf("half-way, after three hours, it reports %v", last)
	}
}
