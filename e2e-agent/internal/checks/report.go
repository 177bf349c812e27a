package checks

import (
	"encoding/xml"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Result is the outcome of one check. It passed if Err and Skipped are both empty.
type Result struct {
	Name     string
	Duration time.Duration
	Err      error
	// Skipped is why the check did not run.
	Skipped string
	// Inapplicable marks a skipped check of something that the cluster is not meant to have.
	Inapplicable bool
	// Output is what the check has to say besides its outcome.
	Output string
}

// Report is the outcome of a run.
type Report struct{ Results []Result }

// Err is nil only if every check that applies passed. It gives each failed check with its cause.
func (r Report) Err() error {
	if len(r.Results) == 0 {
		return errors.New("no check ran")
	}
	var errs []error
	var skipped []string
	for _, result := range r.Results {
		switch {
		case result.Err != nil:
			errs = append(errs, fmt.Errorf("check %s failed: %w", result.Name, result.Err))
		case result.Skipped != "" && !result.Inapplicable:
			skipped = append(skipped, result.Name)
		}
	}
	if len(skipped) > 0 {
		errs = append(errs, fmt.Errorf("checks skipped: %s", strings.Join(skipped, ", ")))
	}
	return errors.Join(errs...)
}

// Counts tallies the results.
func (r Report) Counts() (passed, failed, skipped int) {
	for _, result := range r.Results {
		switch {
		case result.Err != nil:
			failed++
		case result.Skipped != "":
			skipped++
		default:
			passed++
		}
	}
	return passed, failed, skipped
}

type junitSuite struct {
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Time     string      `xml:"time,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	Time    string        `xml:"time,attr"`
	Failure *junitMessage `xml:"failure"`
	Skipped *junitMessage `xml:"skipped"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitMessage struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// JUnit renders the report as JUnit XML. The suite's time is the sum of its cases'.
func (r Report) JUnit() ([]byte, error) {
	seconds := func(d time.Duration) string { return fmt.Sprintf("%.3f", d.Seconds()) }
	suite := junitSuite{Name: owner, Tests: len(r.Results)}
	_, suite.Failures, suite.Skipped = r.Counts()
	var total time.Duration
	for _, result := range r.Results {
		c := junitCase{Name: result.Name, Class: owner, Time: seconds(result.Duration), Output: result.Output}
		switch {
		case result.Err != nil:
			c.Failure = &junitMessage{Message: summary(result.Err), Text: result.Err.Error()}
		case result.Skipped != "":
			c.Skipped = &junitMessage{Message: result.Skipped}
		}
		suite.Cases = append(suite.Cases, c)
		total += result.Duration
	}
	suite.Time = seconds(total)
	data, err := xml.MarshalIndent(struct {
		XMLName xml.Name   `xml:"testsuites"`
		Suite   junitSuite `xml:"testsuite"`
	}{Suite: suite}, "", "  ")
	if err != nil {
		return nil, fmt.Errorf("cannot write JUnit: %w", err)
	}
	return []byte(xml.Header + string(data) + "\n"), nil
}
