package node

import (
	"testing"
)

func TestTheKubeletsNewestRefusalIsFound(t *testing.T) {
	const log = `E1230 kubelet_node_status.go:108] "Unable to register node with API server" err="connection refused" node="a"
E1230 kubelet_node_status.go:104] "Unable to register node with API server, reason is forbidden" err="nodes \"a\" is forbidden: closed" node="a"
E1230 eviction_manager.go:297] "Eviction manager: failed to get summary stats" err="node \"a\" not found"`
	if got := refusalIn(log); got != `nodes "a" is forbidden: closed` {
		t.Errorf("got %q", got)
	}
}
