//go:build cluster

package recovery

import (
	"testing"

	h "coven/test/harness"
)

func TestAClusterThatWasOffPastExpiryRenews(t *testing.T) {
	m := h.Deploy(t, h.Bundle("single"), "--overlay", h.File(t, "life.yaml", "applications: {master: {options: {certificate-lifetime: 4m}}}"), h.OnlyAddons(t))
	first := h.ExpiriesOf(t, m, "master/0")
	m.Run(t, "machine", "stop", "--all")
	// This pauses the test until the later ones have ended, so they use the time that the certificates take to expire.
	t.Parallel()
	first.SleepPast()

	m.Run(t, "machine", "start", "--all")
	m.Settle(t)
	h.AllRenewed(t, first, h.ExpiriesOf(t, m, "master/0"))
	m.Kubectl(t, "logs", m.Pod(t, "awake", "master-0").Name)
}
