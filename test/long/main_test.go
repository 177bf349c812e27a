//go:build cluster

package long

import (
	"testing"

	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

// small is a bundle of masters that run workloads, with the e2e unit on the first.
func small(t *testing.T, masters, workers string) string {
	t.Helper()
	return h.File(t, "small.yaml", `
applications:
  master: {charm: coven-master, num_units: `+masters+`, options: {register-with-taints: ""}}
  worker: {charm: coven-worker, num_units: `+workers+`}
  e2e: {charm: coven-e2e, num_units: 1, to: [master/0]}
relations: [[master, worker], [master, e2e]]
`)
}
