//go:build cluster

package monitoring

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	h "coven/test/harness"
)

// The tests have a network namespace of their own, so Prometheus's usual port is free.
const prometheusAddress = "127.0.0.1:9090"

func program(t *testing.T, name string) string {
	t.Helper()
	dir, err := Programs(t.Context())
	if err != nil {
		t.Fatalf("%v; \"make _prometheus\" fetches Prometheus", err)
	}
	return filepath.Join(dir, name)
}

func promtool(t *testing.T, args ...string) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), program(t, "promtool"), args...).CombinedOutput()
	if t.Logf("promtool %s\n%s", strings.Join(args, " "), out); err != nil {
		t.Fatal(err)
	}
}

// startPrometheus runs Prometheus until the test ends.
func startPrometheus(t *testing.T, config string) *os.Process {
	t.Helper()
	dir := t.TempDir()
	log, err := os.Create(filepath.Join(dir, "log"))
	h.Must(t, err)
	defer log.Close()
	cmd := exec.CommandContext(t.Context(), program(t, "prometheus"),
		"--config.file", config, "--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", prometheusAddress)
	cmd.Stdout, cmd.Stderr = log, log
	h.Must(t, cmd.Start())
	t.Cleanup(func() {
		// The end of the test's context has killed it.
		_ = cmd.Wait()
		if t.Failed() {
			text, _ := os.ReadFile(log.Name())
			t.Logf("Prometheus logged:\n%s", text)
		}
	})
	return cmd.Process
}

// get returns the status and the body of an answer.
func get(client *http.Client, address string) (status int, body string, err error) {
	answer, err := client.Get(address)
	if err != nil {
		return 0, "", err
	}
	defer answer.Body.Close()
	data, err := io.ReadAll(answer.Body)
	return answer.StatusCode, string(data), err
}

var plainClient = &http.Client{Timeout: 20 * time.Second}

// ask calls Prometheus's API.
func ask[T any](path string, params url.Values) (T, error) {
	var answer struct{ Data T }
	status, body, err := get(plainClient, "http://"+prometheusAddress+"/api/v1/"+path+"?"+params.Encode())
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("%s %v: status %d: %s", path, params, status, body)
	}
	if err == nil {
		err = json.Unmarshal([]byte(body), &answer)
	}
	return answer.Data, err
}

// values evaluates an expression now, and returns the value of each series.
func values(expr string) (all []float64, err error) {
	data, err := ask[struct {
		Result []struct{ Value [2]json.RawMessage }
	}]("query", url.Values{"query": {expr}})
	for _, series := range data.Result {
		var v float64
		if _, err := fmt.Sscan(strings.Trim(string(series.Value[1]), `"`), &v); err != nil {
			return nil, err
		}
		all = append(all, v)
	}
	return all, err
}

// hasData fails unless the expression returns a series. NaN, which equals nothing, does not count.
func hasData(expr string) error {
	got, err := values(fmt.Sprintf("(%s) == (%[1]s)", expr))
	if err == nil && len(got) == 0 {
		err = fmt.Errorf("no data for %s", expr)
	}
	return err
}

// awaitData waits until each expression returns a series, as a comparison does once it holds.
func awaitData(t *testing.T, exprs ...string) {
	t.Helper()
	for _, expr := range exprs {
		h.Eventually(t, func() error { return hasData(expr) })
	}
}

// awaitTargets waits until exactly these are the targets, each as "UNIT JOB", and all are up.
func awaitTargets(t *testing.T, want ...[]string) {
	t.Helper()
	took := h.Eventually(t, func() error {
		data, err := ask[struct {
			ActiveTargets []struct {
				Labels            struct{ Instance, Job string }
				Health, LastError string
			}
		}]("targets", nil)
		if err != nil {
			return err
		}
		var got []string
		for _, target := range data.ActiveTargets {
			name := target.Labels.Instance + " " + target.Labels.Job
			if target.Health != "up" {
				name += " is " + target.Health + ": " + target.LastError
			}
			got = append(got, name)
		}
		return h.Is("the targets", lines(got), lines(slices.Concat(want...)))
	})
	t.Logf("the targets were right after %.0f s", took.Seconds())
}

func lines(items []string) string { return strings.Join(slices.Sorted(slices.Values(items)), "\n") }

func targetsOf(unit string, jobs ...string) (targets []string) {
	for _, job := range jobs {
		targets = append(targets, unit+" "+job)
	}
	return targets
}
