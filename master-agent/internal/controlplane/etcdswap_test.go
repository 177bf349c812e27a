package controlplane

import (
	"testing"
	"time"
)

func TestOnlyAKubeletThatCannotReplaceEtcdIsRestarted(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	for name, c := range map[string]struct {
		swap  etcdSwap
		now   int64
		stuck bool
	}{
		"it started while the API was stopped":     {etcdSwap{at(10), at(11), at(13)}, 14, true},
		"it has run since before":                  {etcdSwap{at(10), at(1), at(13)}, 14, false},
		"it started with the new manifest":         {etcdSwap{at(10), at(14), at(13)}, 100, false},
		"the agent has restarted":                  {etcdSwap{time.Time{}, at(11), at(13)}, 14, false},
		"the agent has restarted, and time passes": {etcdSwap{time.Time{}, at(11), at(13)}, 60, true},
	} {
		if got := c.swap.stuck(at(c.now)); got != c.stuck {
			t.Errorf("%s: stuck is %t", name, got)
		}
	}
}
