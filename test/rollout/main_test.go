//go:build cluster

package rollout

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"coven/cli/proposal"
	"coven/shared/node/apiproxy"
	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

var (
	masters = []string{"master/0", "master/1", "master/2"}
	workers = []string{"worker/0", "worker/1"}
	nodes   = slices.Concat(masters, workers)
)

// quiet waits for the add-ons' pods, which come up after the units are active.
func quiet(t *testing.T, m *h.Model) {
	t.Helper()
	m.Settle(t)
	m.Kubectl(t, "-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout=2m")
	m.Kubectl(t, "-n", "kube-system", "rollout", "status", "daemonset/kube-proxy", "--timeout=2m")
}

// asPlanned runs a command with --dry-run, which must change nothing, and then
// without. What then happens on every node must be the plan, no more and no less.
func asPlanned(t *testing.T, m *h.Model, args ...string) (restarts string) {
	t.Helper()
	before, revision := m.Snapshot(t, nodes...), m.Status(t).Model.Revision
	var preview proposal.Preview
	h.Must(t, json.Unmarshal([]byte(m.Run(t, append(args, "--dry-run", "--format", "json")...)), &preview))
	before.Untouched(t, m)
	h.Equal(t, "the revision after a dry run", m.Status(t).Model.Revision, revision)

	began := time.Now()
	m.Run(t, args...)
	t.Logf("%s took %.0f s", strings.Join(args, " "), time.Since(began).Seconds())
	after := before.Again(t, m)
	h.Equal(t, "units in the plan", len(preview.Plan.Units), len(nodes))
	for _, u := range preview.Plan.Units {
		planned := u.Restarts
		for _, a := range preview.Plan.Addons {
			if a.Restarts && strings.HasSuffix(a.Object, "/kube-proxy") {
				planned = slices.Sorted(slices.Values(append(planned, "kube-proxy")))
			}
		}
		files, restarted := after[string(u.Unit)].Since(before[string(u.Unit)])
		h.Equal(t, "files of "+string(u.Unit), fmt.Sprint(files), fmt.Sprint(u.Files))
		h.Equal(t, "restarts of "+string(u.Unit), fmt.Sprint(restarted), fmt.Sprint(planned))
		if len(restarted) > 0 {
			restarts += fmt.Sprintf("%s%v ", u.Unit, restarted)
		}
	}
	return strings.TrimSpace(restarts)
}

// watchMasters probes every API server's /readyz. The function that it returns ends
// that, and tells how often each went away and the most that were away at once. A server
// is away from when its port closes until it is ready: a slow answer is only a busy host.
func watchMasters(t *testing.T, m *h.Model) func() (outages []int, most int) {
	t.Helper()
	var mu sync.Mutex
	var wg sync.WaitGroup
	outages, down, most := make([]int, len(masters)), map[int]bool{}, 0
	done := make(chan struct{})
	stop := sync.OnceFunc(func() { close(done); wg.Wait() })
	t.Cleanup(stop)
	for i, unit := range masters {
		server := m.Unit(t, unit).Address.String() + ":6443"
		client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
		wg.Go(func() {
			for {
				select {
				case <-done:
					return
				case <-time.After(500 * time.Millisecond):
				}
				err := apiproxy.Probe(t.Context(), client, server)
				mu.Lock()
				if err == nil {
					delete(down, i)
				} else if !down[i] && errors.Is(err, syscall.ECONNREFUSED) {
					down[i] = true
					outages[i]++
				}
				most = max(most, len(down))
				mu.Unlock()
			}
		})
	}
	return func() ([]int, int) {
		stop()
		return outages, most
	}
}
