// Package manual reads the README and the docs, for the tests that hold them to the code.
package manual

import (
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/kballard/go-shellquote"

	"coven/test/source"
)

// Page is one Markdown file.
type Page struct {
	Headings []string
	// Links has the target of each link.
	Links []string
	// Blocks has the code that stands apart, and Spans that within a sentence.
	Blocks []Block
	Spans  []string
}

// Block is a block of code, without its indent or fences.
type Block struct{ Heading, Text string }

// Pages has all of the checkout's, by their paths from its top.
func Pages() (map[string]Page, error) {
	texts, err := source.Files(func(name string) bool { return path.Ext(name) == ".md" })
	pages := map[string]Page{}
	for name, text := range texts {
		pages[name] = parse(text)
	}
	return pages, err
}

// Under has the text of the blocks between a heading and the next.
func (p Page) Under(heading string) (texts []string) {
	for _, b := range p.Blocks {
		if b.Heading == heading {
			texts = append(texts, b.Text)
		}
	}
	return texts
}

var (
	// A part that is not prose is a heading, a fenced block or an indented one.
	part = regexp.MustCompile("(?m)^#+ (.*)$|^ *```.*\n((?s:.*?))^ *```$|^((?:    .*\n)+)")
	span = regexp.MustCompile("`([^`]+)`")
	link = regexp.MustCompile(`\]\(([^)\s]+)\)`)
)

func parse(text string) (p Page) {
	var heading string
	for _, m := range part.FindAllStringSubmatch(text, -1) {
		if m[1] != "" {
			heading, p.Headings = m[1], append(p.Headings, m[1])
		} else {
			p.Blocks = append(p.Blocks, Block{heading, m[2] + strings.ReplaceAll("\n"+m[3], "\n    ", "\n")[1:]})
		}
	}
	prose := strings.ReplaceAll(part.ReplaceAllString(text, ""), "\n", " ")
	for _, m := range span.FindAllStringSubmatch(prose, -1) {
		p.Spans = append(p.Spans, m[1])
	}
	for _, m := range link.FindAllStringSubmatch(span.ReplaceAllString(prose, ""), -1) {
		p.Links = append(p.Links, m[1])
	}
	return p
}

var (
	// arguments ends at a comment, a redirection or the next command.
	arguments = regexp.MustCompile(`^(?:'[^']*'|"[^"]*"|[^|;&<>#)\n])*`)
	optional  = regexp.MustCompile(` \[([^\]]*)\]`)
)

// Calls has the arguments of each call of a program in shell text. Those in brackets count as given.
func Calls(program, text string) (calls [][]string, err error) {
	text = strings.ReplaceAll(text, "\\\n", " ")
	call := regexp.MustCompile(`(?m)(?:^|[|;&(]) *(?:sudo |[A-Z_]+=\S* )*(?:bin/)?` + regexp.QuoteMeta(program) + ` `)
	for _, at := range call.FindAllStringIndex(text, -1) {
		line := arguments.FindString(text[at[1]:])
		words, err := shellquote.Split(optional.ReplaceAllString(line, " $1"))
		if err != nil {
			return nil, fmt.Errorf("cannot read %q: %w", program+" "+line, err)
		}
		calls = append(calls, words)
	}
	return calls, nil
}
