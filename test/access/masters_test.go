//go:build cluster

package access

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"coven/shared/catalog"
	h "coven/test/harness"
)

func TestEveryMasterRefusesThoughTheLeaderIsLost(t *testing.T) {
	m := h.Deploy(t, h.File(t, "bundle.yaml", "applications: {master: {charm: coven-master, num_units: 3}}"), h.OnlyAddons(t))
	// A group's rights outlast the leader's bindings, so only the API server's own test can end them.
	m.Kubectl(t, "create", "clusterrolebinding", "developers", "--clusterrole=edit", "--group=developers")
	alice, masters, leader := addUser(t, m, "alice", "--role", "view", "--group", "developers"), m.Units(t, "master"), m.Leader(t)
	at := map[string]caller{}
	for _, unit := range masters {
		config := rest.CopyConfig(alice.config)
		config.Host, config.Timeout = fmt.Sprintf("https://%s:%d", m.Unit(t, unit).Address, catalog.APIServerPort), 3*time.Second
		at[unit] = callerOf(t, config)
		h.Eventually(t, func() error { return at[unit].write("default") })
	}
	machine := m.Unit(t, leader).Machine
	m.Run(t, "machine", "kill", machine)

	began := time.Now()
	m.Run(t, "remove-user", "alice")
	for _, unit := range slices.DeleteFunc(masters, func(unit string) bool { return unit == leader }) {
		inTime(t, unit+" refuses", began, func() error { return refused(at[unit].read("default"), "was removed") })
	}

	// The master that was off has missed the removal.
	started := make(chan h.Result, 1)
	go func() { started <- m.Try(nil, "machine", "start", machine) }()
	defer func() { check(t, "starting the machine", (<-started).Err()) }()
	h.Eventually(t, func() error {
		err := at[leader].read("default")
		if err == nil {
			t.Fatal("the master that was off lets the removed user read")
		}
		return refused(err, "was removed")
	})
}
