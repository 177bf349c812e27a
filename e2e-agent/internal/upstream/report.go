package upstream

import (
	"bufio"
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
)

// willRun is how Ginkgo tells the number of tests that matched.
const willRun = "Will run %d of"

// Report is the outcome of a run.
type Report struct {
	// Selected is how many tests matched.
	Selected, Passed int
	// Failed names tests, and steps of the suite's own such as its setup.
	Failed []string
	// DryRun is set if Ginkgo only listed the tests, and called them passed.
	DryRun bool
}

// Skipped counts the selected tests that did not run: they skipped themselves, or the run ended first.
func (r Report) Skipped() int { return max(0, r.Selected-r.Passed-len(r.Failed)) }

func (r Report) verdict(exit error) error {
	const named = 5
	switch {
	case r.DryRun:
		return fmt.Errorf("this was a dry run, so no test ran; its log lists the %d that matched", r.Selected)
	case len(r.Failed) > named:
		return fmt.Errorf("%d failed, among them: %s", len(r.Failed), strings.Join(r.Failed[:named], "; "))
	case len(r.Failed) > 0:
		return fmt.Errorf("%d failed: %s", len(r.Failed), strings.Join(r.Failed, "; "))
	case exit != nil:
		return fmt.Errorf("the run was cut short (%w); see its log", exit)
	case r.Selected == 0:
		return errors.New("no test matched; check focus and skip, which are regular expressions")
	case r.Passed == 0:
		return fmt.Errorf("none of the %d tests that matched applies to this cluster; the JUnit file says why", r.Selected)
	}
	return nil
}

func readReport(junit, log string) (r Report, err error) {
	eachLine(log, func(line string) bool {
		_, err := fmt.Sscanf(line, willRun, &r.Selected)
		return err != nil
	})
	file, err := os.Open(junit)
	if err != nil {
		return r, err
	}
	defer file.Close()
	// A case may hold megabytes of output, so they are read one by one.
	for d, entries := xml.NewDecoder(file), 0; ; {
		token, err := d.Token()
		if errors.Is(err, io.EOF) && entries > 0 {
			slices.Sort(r.Failed)
			r.Failed = slices.Compact(r.Failed)
			return r, nil
		}
		if start, ok := token.(xml.StartElement); ok && (start.Name.Local == "testcase" || start.Name.Local == "property") {
			entries++
			err = r.add(d, start)
		}
		if err != nil {
			return r, fmt.Errorf("cannot read %s: %w", junit, err)
		}
	}
}

func (r *Report) add(d *xml.Decoder, start xml.StartElement) error {
	var c struct {
		Name   string `xml:"name,attr"`
		Status string `xml:"status,attr"`
		Value  string `xml:"value,attr"`
	}
	if err := d.DecodeElement(&c, &start); err != nil {
		return err
	}
	if start.Name.Local == "property" {
		r.DryRun = r.DryRun || c.Name == "DryRun" && c.Value == "true"
		return nil
	}
	name, test := strings.CutPrefix(c.Name, "[It] ")
	switch c.Status {
	case "skipped", "pending":
	case "passed":
		if test && !r.DryRun {
			r.Passed++
		}
	default:
		r.Failed = append(r.Failed, name)
	}
	return nil
}

// startupError returns the line of a log that says why the suite did not start. That is the last line, except
// after a bad flag, when the whole usage text follows.
func startupError(log string) (words string) {
	eachLine(log, func(line string) bool {
		if line = strings.TrimSpace(line); line != "" {
			words = line
		}
		return !slices.ContainsFunc([]string{"flag provided but not defined", "invalid value ", "unknown additional"}, func(s string) bool { return strings.HasPrefix(line, s) })
	})
	return words
}

// eachLine reads as much of a log as it can, for as long as f wants more.
func eachLine(path string, f func(line string) (more bool)) {
	file, err := os.Open(path)
	if err != nil {
		return
	}
	defer file.Close()
	for lines := bufio.NewScanner(file); lines.Scan(); {
		if !f(lines.Text()) {
			return
		}
	}
}

// Progress is how far a run is. It is only for display; the Report decides the result.
type Progress struct {
	// Line describes the test that has just ended.
	Line                  string
	Passed, Failed, Total int
}

const (
	// divider is Ginkgo's line between tests.
	divider = "------------------------------"
	// maxLine is far more than a test's name takes.
	maxLine = 1000
)

var (
	ending = regexp.MustCompile(`^• (\[[A-Z]+\] )?.*\[[\d.]+ seconds\]$`)
	// labels matches the Ginkgo labels after a test's name, which repeat the tags in it.
	labels = regexp.MustCompile(` \[sig-[^]]*\]$`)
)

// progressParser parses Ginkgo's verbose output, because the suite's --progress-report-url reports only its start
// and end. With one process, a test's name follows the divider, before it runs. With several, it follows the line
// that ends the test.
type progressParser struct {
	report func(Progress)
	now    Progress

	partial        []byte
	previous, name string
	// verdict is the result of a test whose name has not been read yet.
	verdict string
}

func (t *progressParser) Write(data []byte) (int, error) {
	for piece := range bytes.Lines(data) {
		t.partial = append(t.partial, piece[:min(len(piece), maxLine-len(t.partial))]...)
		if piece[len(piece)-1] == '\n' {
			t.read(strings.TrimSuffix(string(t.partial), "\n"))
			t.partial = t.partial[:0]
		}
	}
	return len(data), nil
}

func (t *progressParser) read(line string) {
	first := t.previous == divider
	t.previous = line
	switch end := ending.FindStringSubmatch(line); {
	case t.verdict != "":
		t.name = line
	case end != nil && end[1] == "":
		t.verdict = "passed"
		t.now.Passed++
	case end != nil:
		t.verdict = strings.Trim(end[1], "[] ")
		t.now.Failed++
	case first:
		t.name = line
	case t.now.Total == 0:
		// Only one line has the total, so errors are expected.
		_, _ = fmt.Sscanf(line, willRun, &t.now.Total)
	}
	if t.verdict != "" && !first {
		t.now.Line, t.verdict = t.verdict+": "+strings.ToValidUTF8(labels.ReplaceAllString(strings.Replace(t.name, " [It]", "", 1), ""), ""), ""
		t.report(t.now)
	}
}
