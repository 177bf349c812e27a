package catalog

import (
	"errors"
	"strings"

	"gopkg.in/yaml.v3"
)

// maxGrowth is how many times its own size a YAML document may be with its aliases
// written out. The parsers limit the number of values, and not their length.
const maxGrowth = 100

var errAliases = errors.New("its aliases repeat too much; use fewer")

// aliasesTooLarge reports whether a document would grow past maxGrowth. It is false
// for one that does not parse, so that the caller's own parser gives the error.
func aliasesTooLarge(document string) bool {
	var root yaml.Node
	if !strings.Contains(document, "&") || !strings.Contains(document, "*") || yaml.Unmarshal([]byte(document), &root) != nil {
		return false
	}
	limit := maxGrowth * len(document)
	// An anchor comes before its aliases. One that holds itself counts as nothing here, and does not parse.
	anchored := map[*yaml.Node]int{}
	var size func(*yaml.Node) int
	size = func(n *yaml.Node) int {
		total := 1 + len(n.Value) + anchored[n.Alias]
		for _, child := range n.Content {
			total = min(total+size(child), limit+1)
		}
		if n.Anchor != "" {
			anchored[n] = total
		}
		return total
	}
	return size(&root) > limit
}
