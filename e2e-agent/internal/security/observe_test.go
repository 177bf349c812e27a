package security

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"coven/shared/ledger"
)

func TestEveryNodeIsReadOrNamed(t *testing.T) {
	all := []ledger.Grant{{Enrolment: ledger.Enrolment{Node: "expected"}}, {Enrolment: ledger.Enrolment{Node: "leaving"}}, {Enrolment: ledger.Enrolment{Node: "unrelated"}}}
	units, strangers := match(all, func(g ledger.Grant) bool { return g.Node == "expected" }, []string{"leaving", "foreign"})
	if len(units) != 2 || units[0].Node != "expected" || units[1].Node != "leaving" {
		t.Errorf("these are read: %v", units)
	}
	if len(strangers) != 1 || strangers[0].Name != "Node foreign" || strangers[0].Problems == nil {
		t.Errorf("these have no unit: %v", strangers)
	}
}

func TestNodesAreReadAFewAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var units []ledger.Grant
		for i := range 100 {
			units = append(units, ledger.Grant{Enrolment: ledger.Enrolment{Unit: ledger.Unit(fmt.Sprint("worker/", i))}})
		}
		var active, restarts atomic.Int32
		nodes := readAll(t.Context(), units, time.Minute, func(ctx context.Context, g ledger.Grant) (Node, error) {
			defer active.Add(-1)
			if n := active.Add(1); n > nodesAtOnce {
				t.Errorf("%d nodes are read at once", n)
			}
			time.Sleep(time.Second)
			switch {
			case g.Unit == "worker/7":
				<-ctx.Done()
				return Node{}, fmt.Errorf("cannot reach %s: %w", g.Unit, ctx.Err())
			case g.Unit == "worker/8" && restarts.Add(1) == 1:
				return Node{}, fmt.Errorf("%s restarts", g.Unit)
			}
			return Node{}, nil
		})
		for i, n := range nodes {
			want := "[]"
			if i == 7 {
				want = "[cannot reach its agent: context deadline exceeded]"
			}
			if got := fmt.Sprint(n.Problems); n.Name != string(units[i].Unit) || got != want {
				t.Errorf("node %d is %s with problems %s, want %s", i, n.Name, got, want)
			}
		}
	})
}
