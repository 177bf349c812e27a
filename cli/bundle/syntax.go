package bundle

import (
	"errors"
	"io"
	"regexp"
	"sort"
	"strings"

	"gopkg.in/yaml.v3"
)

var (
	yamlPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)
	// The parser reads YAML 1.2 but refuses a directive that says so.
	yaml12Directive = regexp.MustCompile(`(?m)^%YAML 1\.2\b`)
	// Text pasted from a web page has no-break spaces where YAML needs plain ones.
	noBreakSpace = regexp.MustCompile(`(?m)^[ -]*([\w"-]+:)?\x{a0}`)
)

// parse returns a file's documents, leaving out the empty ones.
func (l *loader) parse(file position, text string) ([]*node, bool) {
	text = yaml12Directive.ReplaceAllString(text, "%YAML 1.1")
	documents, err := decodeYAML(text)
	if err != nil {
		l.reportSyntax(file, text, err)
		return nil, false
	}
	var roots []*node
	for _, document := range documents {
		e := expander{report: l.report, budget: l.budget, file: file}
		root := e.expand(document.Content[0], 0)
		if e.stopped {
			return nil, false
		}
		if root.kind != null {
			roots = append(roots, root)
		}
	}
	return roots, true
}

func (l *loader) reportSyntax(file position, text string, err error) {
	number, line := faultyLine(text)
	// The parser takes a no-break space for text, and stumbles only later.
	if match := noBreakSpace.FindStringIndex(text); match != nil {
		if first := 1 + strings.Count(text[:match[0]], "\n"); first <= number {
			l.report.fault(file.onLine(first), "this line has a no-break space (U+00A0); replace it with a plain space")
			return
		}
	}
	cause := yamlPrefix.ReplaceAllString(err.Error(), "")
	l.report.fault(file.onLine(number), "this is not valid YAML: %s; %s", cause, syntaxFix(cause, line))
}

func decodeYAML(text string) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		documents = append(documents, &document)
	}
}

// faultyLine finds the line of a syntax error. The parser's own number is that
// of the enclosing block, or off by one, or missing, so this looks for the
// shortest start of the text that fails in the same way as all of it.
func faultyLine(text string) (int, string) {
	lines := strings.SplitAfter(strings.TrimSuffix(text, "\n"), "\n")
	failure := func(count int) string {
		// The parser words an error differently when its block starts on line 1.
		if _, err := decodeYAML("\n" + strings.Join(lines[:count], "")); err != nil {
			return err.Error()
		}
		return ""
	}
	whole := failure(len(lines))
	i := sort.Search(len(lines)-1, func(i int) bool { return failure(i+1) == whole })
	return i + 1, lines[i]
}

func syntaxFix(cause, line string) string {
	switch line = strings.TrimLeft(line, " "); {
	case strings.HasPrefix(line, "\t"):
		return "indent with spaces, not tabs"
	case strings.HasPrefix(line, "```"):
		return "delete the Markdown fences (```) around the bundle"
	case strings.Contains(cause, "unknown anchor"):
		return "define the anchor above its alias, or quote a value that starts with '*'"
	case strings.Contains(cause, "expected ','"):
		return "close the bracket or add the missing comma"
	case strings.Contains(cause, "end of stream"), strings.Contains(cause, "document indicator"):
		return "close the quote"
	case strings.Contains(cause, "control characters"):
		return "delete the character"
	}
	return "check the indentation and the ': ' after each key here and just above, and quote values with special characters"
}
