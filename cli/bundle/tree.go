package bundle

import (
	"errors"
	"io"
	"regexp"
	"slices"
	"sort"
	"strings"

	"gopkg.in/yaml.v3"
)

type kind string

// The kinds of node, as errors name them.
const (
	null    kind = "nothing"
	scalar  kind = "a single value"
	list    kind = "a list"
	mapping kind = "a map of KEY: VALUE"
)

// node is a YAML value with its aliases and merge keys expanded. A scalar is
// the text that was written, whatever type YAML would give it.
type node struct {
	kind   kind
	at     position
	text   string
	items  []*node
	fields []field
	// anchored is set when the value has an anchor, and holdsAnchor when it or
	// anything in it has one.
	anchored, holdsAnchor bool
}

// field is an entry of a mapping, at the line of its key.
type field struct {
	key   string
	at    position
	value *node
}

func (n *node) has(key string) bool {
	return slices.ContainsFunc(n.fields, func(f field) bool { return f.key == key })
}

// expander turns one document into nodes, within the limits.
type expander struct {
	report *report
	budget *budget
	file   position
	// aliasLine is the line of the outermost alias being expanded, or 0.
	aliasLine int
	stopped   bool
}

func (e *expander) expand(y *yaml.Node, depth int) *node {
	n := &node{kind: null, at: e.file.onLine(y.Line), anchored: y.Anchor != "", holdsAnchor: y.Anchor != ""}
	if !e.withinLimits(y, depth) {
		return n
	}
	switch y.Kind {
	case yaml.AliasNode:
		if e.aliasLine == 0 {
			e.aliasLine = y.Line
			defer func() { e.aliasLine = 0 }()
		}
		target := e.expand(y.Alias, depth+1)
		target.at, target.anchored, target.holdsAnchor = n.at, false, false
		return target
	case yaml.SequenceNode:
		n.kind = list
		for _, child := range y.Content {
			item := e.expand(child, depth+1)
			n.items = append(n.items, item)
			n.holdsAnchor = n.holdsAnchor || item.holdsAnchor
		}
	case yaml.MappingNode:
		n.kind = mapping
		e.expandFields(n, y.Content, depth+1)
	default:
		switch y.ShortTag() {
		case "!!null":
		case "!!str", "!!int", "!!float", "!!bool", "!!timestamp", "!!merge":
			n.kind, n.text = scalar, y.Value
		default:
			e.report.fault(n.at, "the tag %s is not supported; write the value itself, or %sPATH", y.Tag, includeFile)
		}
	}
	return n
}

func (e *expander) withinLimits(y *yaml.Node, depth int) bool {
	if e.stopped {
		return false
	}
	at := e.file.onLine(y.Line)
	if e.aliasLine != 0 {
		at.line = e.aliasLine
	}
	if err := e.budget.spend(y.Value); err != nil {
		e.report.fault(at, "%v", err)
		e.stopped = true
	} else if depth > maxDepth {
		e.report.fault(at, "values are nested more than %d deep; look for an alias inside its own anchor", maxDepth)
		e.stopped = true
	}
	return !e.stopped
}

// expandFields follows YAML's merge rule: a mapping's own keys win, and then
// those of the earliest mapping merged.
func (e *expander) expandFields(n *node, pairs []*yaml.Node, depth int) {
	var merged []field
	seen := map[string]position{}
	for pair := range slices.Chunk(pairs, 2) {
		key, value := e.expand(pair[0], depth), e.expand(pair[1], depth)
		if e.stopped {
			return
		}
		n.holdsAnchor = n.holdsAnchor || value.holdsAnchor
		first, twice := seen[key.text]
		switch {
		case key.kind != scalar:
			e.report.fault(key.at, "a key must be a name, not %s; quote it, or fill in a {{ template }} first", key.kind)
		case pair[0].ShortTag() == "!!merge":
			merged = append(merged, e.mergedFields(value)...)
		case twice:
			e.report.fault(key.at, "key %q is already set on line %d; keep one", key.text, first.line)
		default:
			seen[key.text] = key.at
			n.fields = append(n.fields, field{key: key.text, at: key.at, value: value})
		}
	}
	for _, f := range merged {
		if _, set := seen[f.key]; !set {
			seen[f.key] = f.at
			n.fields = append(n.fields, f)
		}
	}
}

func (e *expander) mergedFields(value *node) []field {
	sources := []*node{value}
	if value.kind == list {
		sources = value.items
	}
	var fields []field
	for _, source := range sources {
		if source.kind != mapping {
			e.report.fault(source.at, "<< merges maps, not %s; point it at the anchor of a map", source.kind)
		}
		fields = append(fields, source.fields...)
	}
	return fields
}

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
