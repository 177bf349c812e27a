package security

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"coven/shared/catalog"
)

// finding is one observed fact. Its text leaves out the node's name and address, so that equal ones can be grouped.
type finding struct {
	ok   bool
	text string
}

func find(ok bool, format string, args ...any) finding {
	return finding{ok, fmt.Sprintf(format, args...)}
}
func good(format string, args ...any) finding { return find(true, format, args...) }
func bad(format string, args ...any) finding  { return find(false, format, args...) }

func one(f finding) []finding { return []finding{f} }

// orElse returns found, or none if that is empty.
func orElse(found []finding, none finding) []finding {
	if len(found) == 0 {
		return one(none)
	}
	return found
}

func count(n int, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}

// judge adds a check's evidence to its result.
type judge func(Cluster, *Result)

func onCluster(look func(Cluster) []finding) judge {
	return func(c Cluster, r *Result) { r.add("", look(c)) }
}

func onNodes(look func(Node) []finding) judge {
	return func(c Cluster, r *Result) {
		for _, n := range c.Nodes {
			if n.Problems != nil {
				r.Unread = append(r.Unread, n.Name)
			} else {
				r.add(n.Name, look(n))
			}
		}
	}
}

func onMasters(look func(Node) []finding) judge {
	return func(c Cluster, r *Result) {
		c.Nodes = slices.DeleteFunc(slices.Clone(c.Nodes), func(n Node) bool { return !n.Master })
		onNodes(look)(c, r)
	}
}

func everyNodeRead(c Cluster, r *Result) {
	for _, n := range c.Nodes {
		var found []finding
		for _, problem := range n.Problems {
			found = append(found, bad("%s", problem))
		}
		r.add(n.Name, orElse(found, good("read its processes, ports and files")))
	}
}

// add merges a node's findings into the evidence. node is empty for those about the cluster as a whole.
func (r *Result) add(node string, found []finding) {
	for _, f := range found {
		// The names of files and objects are users' text, and must not break a report's lines.
		f.text = strings.Map(func(c rune) rune {
			if unicode.IsPrint(c) {
				return c
			}
			return ' '
		}, f.text)
		i, known := r.index[f]
		if !known {
			i, r.Evidence = len(r.Evidence), append(r.Evidence, Evidence{OK: f.ok, Text: f.text})
			r.index[f] = i
		}
		if e := &r.Evidence[i]; node != "" && (e.Nodes == nil || e.Nodes[len(e.Nodes)-1] != node) {
			e.Nodes = append(e.Nodes, node)
		}
	}
}

// Judge makes every check. The profile decides whether a check that is only for cis can fail.
func Judge(c Cluster, profile catalog.Profile) Report {
	report := Report{Profile: profile}
	for _, check := range Checks {
		r := Result{Check: check, index: map[finding]int{}}
		check.judge(c, &r)
		// What is wrong comes first.
		faults := slices.DeleteFunc(slices.Clone(r.Evidence), func(e Evidence) bool { return e.OK })
		r.Evidence = append(faults, slices.DeleteFunc(r.Evidence, func(e Evidence) bool { return !e.OK })...)
		switch {
		case len(faults) > 0 && check.OnlyCIS && profile != catalog.CISProfile:
			r.Outcome = Advice
		case len(faults) > 0:
			r.Outcome = Failed
		case len(r.Unread) > 0 || len(r.Evidence) == 0:
			r.Outcome = Incomplete
		default:
			r.Outcome = Passed
		}
		report.Results = append(report.Results, r)
	}
	return report
}
