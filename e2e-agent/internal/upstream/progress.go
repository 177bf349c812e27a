package upstream

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
)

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
