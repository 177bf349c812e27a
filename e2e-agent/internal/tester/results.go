package tester

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
)

const (
	resultsDir  = "results"
	lastRunFile = "last-run.json"
	// keptRuns is how many runs of each suite keep their files.
	keptRuns = 10
)

// lastRun is stored as a run starts and as it ends. One that never ended has no Verdict.
type lastRun struct {
	Suite   catalog.Suite `json:"suite"`
	Started time.Time     `json:"started"`
	Verdict string        `json:"verdict,omitempty"`
}

// recorded gives a run a folder for its files, and has the unit's status follow it.
func (t *tester) recorded(suite catalog.Suite, run func(dir string) (api.Results, error)) (api.Results, error) {
	last := lastRun{Suite: suite, Started: time.Now().UTC().Truncate(time.Second)}
	dir, err := t.newFolder(last)
	if err != nil {
		return nil, fmt.Errorf("cannot make a folder for the results: %w", err)
	}
	t.show("started")
	defer t.endRun()
	if err := host.Save(t.unit.Path(lastRunFile), last); err != nil {
		return nil, err
	}
	results, err := run(dir)
	// This removes the folder only if it is empty.
	_ = os.Remove(dir)
	last.Verdict = verdict(results, err)
	return results, errors.Join(err, host.Save(t.unit.Path(lastRunFile), last))
}

func verdict(results api.Results, err error) string {
	switch failed := results["failed"]; {
	case err == nil:
		return "succeeded (" + results["passed"] + " passed)"
	case failed != "" && failed != "0":
		return fmt.Sprintf("FAILED (%s failed, %s passed)", failed, results["passed"])
	}
	return fmt.Sprintf("FAILED (%.80s)", err)
}

func (t *tester) newFolder(run lastRun) (string, error) {
	if err := os.MkdirAll(t.unit.Path(resultsDir), 0o700); err != nil {
		return "", err
	}
	runs, err := filepath.Glob(t.unit.Path(resultsDir, string(run.Suite)+"-*"))
	for _, old := range runs[:max(0, len(runs)-keptRuns+1)] {
		err = errors.Join(err, os.RemoveAll(old))
	}
	if err != nil {
		return "", err
	}
	return os.MkdirTemp(t.unit.Path(resultsDir), string(run.Suite)+run.Started.Format("-20060102-150405-"))
}

// show puts a run's progress in the status, at the next pass.
func (t *tester) show(progress string) {
	if t.progress.Swap(&progress) == nil {
		t.unit.Wake()
	}
}

// report shows the last run. The unit stays active whatever the result, since a failure is the cluster's.
func (t *tester) report(_ context.Context, p *phase.Pass) error {
	if progress := t.progress.Load(); progress != nil {
		p.Message = "Testing: " + *progress
		return nil
	}
	last, err := host.LoadCache[lastRun](t.unit.Path(lastRunFile))
	if p.Message = "Ready to test"; last.Suite == "" {
		return err
	}
	if last.Verdict == "" {
		last.Verdict = "FAILED (cut short)"
	}
	p.Message += fmt.Sprintf("; last run: %s %s at %s", last.Suite, last.Verdict, last.Started.Format("2006-01-02 15:04Z"))
	return nil
}

func (t *tester) sendResult(w http.ResponseWriter, r *http.Request, _ agent.Caller) error {
	path := r.URL.Query().Get("path")
	file, err := os.OpenInRoot(t.unit.Path(resultsDir), strings.TrimPrefix(path, t.unit.Path(resultsDir)+string(filepath.Separator)))
	if err != nil {
		return api.Errorf(http.StatusNotFound, "%s has no result %s; it keeps those of the last %d runs of each suite", t.unit.Name, path, keptRuns)
	}
	defer file.Close()
	if _, err := io.Copy(w, file); err != nil {
		// Aborting the response is the only way to tell the caller that the file is incomplete.
		panic(http.ErrAbortHandler)
	}
	return nil
}
