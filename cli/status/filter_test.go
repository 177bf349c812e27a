package status

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"coven/shared/ledger"
)

func reportToFilter() Report {
	return Report{
		Machines: map[string]Machine{"0": {}, "1": {}, "2": {}, "3": {}},
		Applications: map[string]Application{
			"master": {Units: map[ledger.Unit]Unit{"master/0": {Machine: "0", Leader: true}}},
			"e2e":    {Units: map[ledger.Unit]Unit{"e2e/0": {Machine: "0"}}},
			"worker": {Units: map[ledger.Unit]Unit{"worker/0": {Machine: "1", Leader: true}, "worker/1": {Machine: "2"}}},
			"gpu":    {},
		},
	}
}

func TestAFilterKeepsWhatIsNamedWithItsApplicationsAndMachines(t *testing.T) {
	for names, want := range map[string]string{
		"":              "[e2e gpu master worker] [e2e/0 master/0 worker/0 worker/1] [0 1 2 3]",
		"worker":        "[worker] [worker/0 worker/1] [1 2]",
		"worker/1 gpu":  "[gpu worker] [worker/1] [2]",
		"worker/leader": "[worker] [worker/0] [1]",
		"0 3":           "[e2e master] [e2e/0 master/0] [0 3]",
		"m* w*/1":       "[master worker] [master/0 worker/1] [0 2]",
	} {
		f := Filter(strings.Fields(names))
		r := f.Apply(reportToFilter())
		var units []ledger.Unit
		for _, app := range r.Applications {
			units = slices.AppendSeq(units, maps.Keys(app.Units))
		}
		slices.Sort(units)
		got := fmt.Sprint(slices.Sorted(maps.Keys(r.Applications)), units, slices.Sorted(maps.Keys(r.Machines)))
		if err := f.Check(reportToFilter()); got != want || err != nil {
			t.Errorf("%q gives %s and error %v, want %s", names, got, err, want)
		}
	}
}

func TestAFilterThatMatchesNothingIsRefused(t *testing.T) {
	if err := (Filter{"master", "wroker"}).Check(reportToFilter()); !strings.Contains(fmt.Sprint(err), `did you mean "worker"`) {
		t.Errorf("got %v", err)
	}
}
