package main

import (
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"coven/shared/version"
)

const (
	junitFile    = "junit_runner.xml"
	metadataFile = "metadata.json"
	suiteName    = "kubetest2"
)

type testSuite struct {
	XMLName  xml.Name   `xml:"testsuite"`
	Name     string     `xml:"name,attr"`
	Failures int        `xml:"failures,attr"`
	Tests    int        `xml:"tests,attr"`
	Time     float64    `xml:"time,attr"`
	Cases    []testCase `xml:"testcase"`
}

type testCase struct {
	Name      string  `xml:"name,attr"`
	Class     string  `xml:"classname,attr"`
	Time      float64 `xml:"time,attr"`
	Failure   string  `xml:"failure,omitempty"`
	SystemOut string  `xml:"system-out,omitempty"`
}

// report is the two files in the artifacts that tell of the run.
type report struct {
	dir   string
	cases []testCase
	// metadata is open to testers, which add keys of their own.
	metadata map[string]string
}

// openReport goes on with that of an earlier call of the same run, and replaces any other.
func openReport(o options) (*report, error) {
	r := &report{dir: o.artifacts}
	data, err := os.ReadFile(filepath.Join(r.dir, metadataFile))
	if err != nil || json.Unmarshal(data, &r.metadata) != nil || r.metadata["run-id"] != o.runID {
		r.metadata = map[string]string{"run-id": o.runID}
	} else if data, err := os.ReadFile(filepath.Join(r.dir, junitFile)); err == nil {
		var earlier testSuite
		if xml.Unmarshal(data, &earlier) == nil {
			r.cases = earlier.Cases
		}
	}
	if o.tester != "" {
		// kubetest2's testers fail if their key is there already.
		delete(r.metadata, "tester-version")
	}
	r.metadata["kubetest-version"], r.metadata["deployer-version"] = os.Getenv("KUBETEST2_VERSION"), version.Version
	r.metadata["model"] = o.model
	return r, errors.Join(r.saveMetadata(), r.saveCases())
}

// step runs f as a test case. The case is first saved as failed, in case this
// process is killed. A report that cannot be saved does not keep f from running.
func (r *report) step(ctx context.Context, name string, f func(context.Context) error) error {
	say("%s", name)
	r.cases = slices.DeleteFunc(r.cases, func(c testCase) bool { return c.Name == name })
	r.cases = append(r.cases, testCase{Name: name, Class: suiteName, Failure: "the step did not finish"})
	// The second try reports the fault.
	_ = r.saveCases()
	began := time.Now()
	err := f(ctx)
	c := &r.cases[len(r.cases)-1]
	c.Time, c.Failure = time.Since(began).Round(time.Millisecond).Seconds(), ""
	if failed, ok := errors.AsType[failure](err); ok {
		c.SystemOut = failed.output
	}
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	if err != nil {
		c.Failure, err = err.Error(), fmt.Errorf("%s failed: %w", name, err)
	}
	return errors.Join(err, r.saveCases())
}

func (r *report) saveCases() error {
	suite := testSuite{Name: suiteName, Tests: len(r.cases), Cases: r.cases}
	for _, c := range r.cases {
		suite.Time += c.Time
		if c.Failure != "" {
			suite.Failures++
		}
	}
	data, err := xml.MarshalIndent(suite, "", "  ")
	if err != nil {
		return err
	}
	return r.save(junitFile, append([]byte(xml.Header), data...))
}

func (r *report) saveMetadata() error {
	data, err := json.MarshalIndent(r.metadata, "", "  ")
	if err != nil {
		return err
	}
	return r.save(metadataFile, data)
}

func (r *report) save(name string, data []byte) error {
	if err := renameio.WriteFile(filepath.Join(r.dir, name), append(data, '\n'), 0o644); err != nil {
		return fmt.Errorf("cannot write %s: %w", name, err)
	}
	return nil
}
