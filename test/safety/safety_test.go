//go:build cluster

package safety

import (
	"testing"

	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

const small = `
applications:
  master: {charm: coven-master, num_units: 1, options: {register-with-taints: ""}}
  worker: {charm: coven-worker, num_units: 0, options: {labels: tier=web, max-unavailable: 2}}
relations: [[master, worker]]
`

func TestNothingIsLostWithoutAYes(t *testing.T) {
	m := h.Deploy(t, h.File(t, "small.yaml", small))
	h.Step(t, "a redeploy keeps options that were set with config", m, redeployKeepsOptions)
	h.Step(t, "an option that only the last bundle set goes back", m, bundlesOptionGoesBack)
	h.Step(t, "an exported bundle deploys with no diff", m, exportsWithNoDiff)
	h.Step(t, "every path to a loss names it and asks", m, lossesNeedAYes)
	h.Step(t, "deploy adds a pool from a charm", m, addsPool)
	h.Step(t, "pause drops emptyDir data and spares a pod with no controller", m, pauseSparesBarePods)
	h.Step(t, "whatever evicts names the pods and their data", m, evictionsAreNamed)
	h.Step(t, "a removal is called off while it drains", m, removalIsCalledOff)
	h.Step(t, "remove-application takes units, options and relations", m, removesApplication)
}

// refused runs a command with nobody to answer it. It must name each of losses, and change nothing.
func refused(t *testing.T, m *h.Model, args []string, losses ...string) string {
	t.Helper()
	revision := m.Status(t).Model.Revision
	out := m.Fail(t, 1, args...)
	h.Contains(t, out, append(losses, "nothing was changed")...)
	h.Equal(t, "the revision", m.Status(t).Model.Revision, revision)
	return out
}
