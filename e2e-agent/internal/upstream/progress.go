package upstream

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
)

// Progress is how far a run is. It is for show: the report is what counts.
type Progress struct {
	// Line tells of the test that has just ended.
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
	// labels follow a name, and repeat its tags.
	labels = regexp.MustCompile(` \[sig-[^]]*\]$`)
)

// tally follows Ginkgo's verbose output; the suite's own --progress-report-url
// tells only of its start and its end. A lone process names a test under the
// divider, before it runs. With several, the name follows the line that ends the test.
type tally struct {
	report func(Progress)
	now    Progress

	partial        []byte
	previous, name string
	// verdict waits for its name.
	verdict string
}

func (t *tally) Write(data []byte) (int, error) {
	for piece := range bytes.Lines(data) {
		t.partial = append(t.partial, piece[:min(len(piece), maxLine-len(t.partial))]...)
		if piece[len(piece)-1] == '\n' {
			t.read(strings.TrimSuffix(string(t.partial), "\n"))
			t.partial = t.partial[:0]
		}
	}
	return len(data), nil
}

func (t *tally) read(line string) {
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
		// All lines but one are something else.
		_, _ = fmt.Sscanf(line, willRun, &t.now.Total)
	}
	if t.verdict != "" && !first {
		t.now.Line, t.verdict = t.verdict+": "+strings.ToValidUTF8(labels.ReplaceAllString(strings.Replace(t.name, " [It]", "", 1), ""), ""), ""
		t.report(t.now)
	}
}
