package unit

import (
	"fmt"
	"strings"
	"testing"

	"coven/charms/dispatch/internal/hook"
	"coven/shared/ledger"
	"coven/shared/spec"
)

func TestReadMonitors(t *testing.T) {
	const response = "broker-rsp-master-0"
	follower := hook.Settings{"key": "K", "ceph-public-address": "10.0.0.2 10.0.0.1"}
	for name, c := range map[string]struct {
		leader hook.Settings
		want   string
	}{
		"done":                    {hook.Settings{response: `{"exit-code": 0, "request-id": "id"}`, "ceph-public-address": "10.0.0.1"}, `[10.0.0.1 10.0.0.2]K<nil>`},
		"no answer":               {nil, "waiting for mon"},
		"the answer to another":   {hook.Settings{"broker_rsp": `{"exit-code": 0, "request-id": "id"}`}, "waiting for mon"},
		"an old answer":           {hook.Settings{response: `{"exit-code": 1, "request-id": "old"}`}, "waiting for mon"},
		"refused":                 {hook.Settings{response: `{"exit-code": 1, "request-id": "id", "stderr": "no room"}`}, "no room"},
		"the broker had an error": {hook.Settings{response: `{"exit-code": 1, "stderr": "unexpected"}`}, "unexpected"},
	} {
		if got := fmt.Sprint(readMonitors([]hook.Settings{follower, c.leader}, "mon", "master/0", "id")); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestTheBrokerRequestKeepsThePoolInUse(t *testing.T) {
	wanted := spec.Ceph{Pool: "new", FileSystem: "fs"}
	first := newBrokerRequest("u", wanted, nil)
	if same := newBrokerRequest("u", wanted, &ledger.Storage{Pool: "new", FileSystem: "fs"}); same.RequestID != first.RequestID {
		t.Error("connecting changes the request")
	}
	moving := newBrokerRequest("u", wanted, &ledger.Storage{Pool: "old", FileSystem: "fs"})
	if rights := fmt.Sprint(moving.Ops[1].Permissions); moving.RequestID == first.RequestID || !strings.Contains(rights, "pool=old") || !strings.Contains(rights, "pool=new") {
		t.Errorf("a move asks for %s", rights)
	}
}
