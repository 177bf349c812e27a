//go:build cluster

package conformance

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"coven/shared/payload"
	"coven/shared/payload/build"
	h "coven/test/harness"
)

var output = flag.String("output", "", "the folder for the log and the JUnit file of TestConformance")

func TestMain(m *testing.M) { h.Main(m) }

func suite(t *testing.T) *payload.Payload {
	t.Helper()
	return h.Built(t, build.Variant{With: []string{payload.Suite, payload.StandIns}})
}

type results struct {
	Passed, Failed, Skipped, Images string
	FailedTests                     string `json:"failed-tests"`
	Log                             string `json:"local-log"`
	JUnit                           string `json:"local-junit"`
}

func (r results) counts() string {
	return fmt.Sprintf("%s passed, %s failed, %s skipped", r.Passed, r.Failed, r.Skipped)
}

type task struct {
	ID, Status, Message string
	Results             results
	Log                 []string
}

// act runs the action, which must exit with code.
func act(t *testing.T, m *h.Model, code int, params ...string) task {
	t.Helper()
	r := m.Try(nil, append([]string{"run", "e2e/0", "test", "--format", "json"}, params...)...)
	var tasks map[string]task
	if err := json.Unmarshal([]byte(r.Stdout), &tasks); err != nil || r.Code != code {
		t.Fatalf("%q: exit status %d, want %d (%v):\n%s", params, r.Code, code, err, r.Output())
	}
	return tasks["e2e/0"]
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	h.Must(t, err)
	return string(data)
}

// TestConformance runs the whole set, and holds the count to the list that the suite itself carries.
func TestConformance(t *testing.T) {
	var listed []struct{ Codename string }
	list, err := exec.CommandContext(t.Context(), suite(t).Path(payload.SuiteProgram), "--list-conformance-tests").Output()
	h.Must(t, err)
	h.Must(t, yaml.Unmarshal(list, &listed))

	m := h.Deploy(t, h.Bundle("core"))
	var printed strings.Builder
	cmd := m.Command(t.Context(), "run", "e2e/0", "test", "suite=conformance", "images=stand-in", "timeout=10800", "--output", *output)
	cmd.Stdout, cmd.Stderr = &printed, os.Stderr
	err = cmd.Run()
	t.Log(printed.String())
	h.Must(t, err)
	var r results
	h.Must(t, yaml.Unmarshal([]byte(printed.String()), &r))
	h.Equal(t, "the tests", r.counts(), fmt.Sprintf("%d passed, 0 failed, 0 skipped", len(listed)))
	m.Settle(t)
}
