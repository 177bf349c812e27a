//go:build cluster

package ceph

import (
	"encoding/json"
	"flag"
	"os"
	"strings"
	"testing"

	"coven/shared/payload"
	"coven/shared/payload/build"
	h "coven/test/harness"
)

var (
	focus   = flag.String("focus", "snapshot|pvc data source|clone", "which of upstream's storage tests TestUpstreamStorageTests runs; empty for all")
	skip    = flag.String("skip", `\[Serial\]|\[Slow\]|\[Disruptive\]`, "which of those it leaves out")
	seconds = flag.String("seconds", "3600", "how long they may take")
)

func TestUpstreamStorageTests(t *testing.T) {
	h.Built(t, build.Variant{With: []string{payload.Suite, payload.StandIns}})
	m := deploySmall(t, 2)
	r := m.Try(nil, "run", "e2e/0", "test", "--format", "json", "suite=storage", "images=stand-in", "focus="+*focus, "skip="+*skip, "timeout="+*seconds)
	var tasks map[string]struct {
		Message string
		Log     []string
		Results struct {
			Passed, Failed, Skipped string
			Log                     string `json:"local-log"`
		}
	}
	if err := json.Unmarshal([]byte(r.Stdout), &tasks); err != nil {
		t.Fatalf("%v in:\n%s", err, r.Output())
	}
	task := tasks["e2e/0"]
	t.Logf("%s\n%+v", strings.Join(task.Log, "\n"), task.Results)
	if log, err := os.ReadFile(task.Results.Log); r.Code != 0 && err == nil {
		t.Log(string(log))
	}
	if r.Code != 0 {
		t.Errorf("the action failed: %s", task.Message)
	}
	h.Eventually(t, func() error {
		return h.Is("what is left", m.Kubectl(t, "get", "pv,volumesnapshotcontents", "-o", "name"), "")
	})
	nothingInCeph(t, m)
}
