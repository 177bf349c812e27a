package security

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"coven/e2e-agent/internal/checks"
	"coven/shared/catalog"
)

// Outcome is how a check ended.
type Outcome string

// The outcomes.
const (
	Passed Outcome = "PASS"
	Failed Outcome = "FAIL"
	// Advice is a fault that only the profile cis counts.
	Advice Outcome = "ADVICE"
	// Incomplete means that the check found no fault, but could not see every node.
	Incomplete Outcome = "INCOMPLETE"
)

// Evidence is a fact, and the nodes on which it was found. One about the API has none.
type Evidence struct {
	OK    bool
	Text  string
	Nodes []string
}

// Result is a check with what it found.
type Result struct {
	Check
	Outcome  Outcome
	Evidence []Evidence
	// Unread lists the nodes that the check needed and could not see.
	Unread []string

	// index has each finding's place in Evidence, while that is gathered.
	index map[finding]int
}

// Report is the outcome of a review.
type Report struct {
	Profile catalog.Profile
	Results []Result
}

// briefLimit is how many lines of evidence, and names on a line, a brief report has for each check.
const briefLimit = 6

// Names lists the checks with an outcome.
func (r Report) Names(o Outcome) (names []string) {
	for _, result := range r.Results {
		if result.Outcome == o {
			names = append(names, result.Name)
		}
	}
	return names
}

// Err is nil only if every check passed, or gave advice.
func (r Report) Err() error {
	var errs []error
	for _, result := range r.Results {
		if result.Outcome == Failed {
			errs = append(errs, fmt.Errorf("check %s failed: %s", result.Name, result.Evidence[0].line(briefLimit)))
		}
	}
	if n := len(r.Names(Incomplete)); n > 0 {
		errs = append(errs, fmt.Errorf("%s could not see every node", count(n, "check")))
	}
	return errors.Join(errs...)
}

// Full has all the evidence, and every check's fix.
func (r Report) Full() string { return r.text(Result.full) }

// Brief stays short however large the cluster is.
func (r Report) Brief() string {
	return r.text(func(result Result) string {
		return result.evidence(briefLimit) + result.fixIf(result.Outcome == Failed || result.Outcome == Advice)
	})
}

func (r Report) text(details func(Result) string) string {
	var b strings.Builder
	for _, result := range r.Results {
		fmt.Fprintf(&b, "%s %s: %s\n", result.Outcome, result.Name, result.Rule)
		for line := range strings.Lines(details(result)) {
			b.WriteString("    " + line)
		}
	}
	fmt.Fprintf(&b, "%s at profile %s: %d passed, %d failed, %d incomplete, %d with advice\n", count(len(r.Results), "check"), r.Profile,
		len(r.Names(Passed)), len(r.Names(Failed)), len(r.Names(Incomplete)), len(r.Names(Advice)))
	return b.String()
}

func (r Result) full() string { return r.evidence(math.MaxInt) + r.fixIf(true) }

func (r Result) evidence(limit int) string {
	var b strings.Builder
	for _, e := range r.Evidence[:min(limit, len(r.Evidence))] {
		mark := "ok    "
		if !e.OK {
			mark = "fault "
		}
		b.WriteString(mark + e.line(limit) + "\n")
	}
	if len(r.Evidence) > limit {
		fmt.Fprintf(&b, "      and %d more in the log\n", len(r.Evidence)-limit)
	}
	if r.Unread != nil {
		b.WriteString("?     " + Evidence{Text: "not read", Nodes: r.Unread}.line(limit) + "\n")
	}
	return b.String()
}

func (r Result) fixIf(wanted bool) string {
	switch {
	case !wanted:
		return ""
	case r.Outcome == Failed || r.Outcome == Advice:
		return "fix   " + r.Fix + "\n"
	}
	return "if it fails: " + r.Fix + "\n"
}

func (e Evidence) line(limit int) string {
	switch {
	case len(e.Nodes) == 0:
		return e.Text
	case len(e.Nodes) > limit:
		return fmt.Sprintf("%s and %d more: %s", strings.Join(e.Nodes[:limit], ", "), len(e.Nodes)-limit, e.Text)
	}
	return strings.Join(e.Nodes, ", ") + ": " + e.Text
}

// JUnit shows advice and incomplete checks as skipped.
func (r Report) JUnit() ([]byte, error) {
	var cases checks.Report
	for _, result := range r.Results {
		c := checks.Result{Name: result.Name, Output: result.Rule + "\n" + result.full()}
		switch result.Outcome {
		case Failed:
			c.Err = errors.New(result.Evidence[0].line(briefLimit))
		case Advice:
			c.Skipped = "advice: " + result.Evidence[0].line(briefLimit)
		case Incomplete:
			c.Skipped = "could not see every node"
		}
		cases.Results = append(cases.Results, c)
	}
	return cases.JUnit()
}
