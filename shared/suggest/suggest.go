// Package suggest finds the name that a person probably meant.
package suggest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const (
	// maxListed keeps a hint short enough to read.
	maxListed = 24
	// maxWord bounds the work on input that is no name at all.
	maxWord = 64
	// minPart is the shortest word that counts as a part of a longer name.
	minPart = 3
)

// Nearest returns the name that word is most likely a slip for: the closest
// one in spelling, or else the only one that contains the word. Case and the
// choice between '-' and '_' do not count. The order of names does not matter.
func Nearest(word string, names []string) (string, bool) {
	if word == "" || len(word) > maxWord {
		return "", false
	}
	word = fold(word)
	nearest, least := "", max(1, len(word)/3)+1
	var containing []string
	for _, name := range sorted(names) {
		if len(name) > 2*maxWord {
			continue
		}
		folded := fold(name)
		if d := distance(word, folded); d < least {
			nearest, least = name, d
		}
		if len(word) >= minPart && strings.Contains(folded, word) {
			containing = append(containing, name)
		}
	}
	if nearest == "" && len(containing) == 1 {
		nearest = containing[0]
	}
	return nearest, nearest != ""
}

// Hint ends an error about an unknown word: `did you mean "x"?` when a name is
// near it, or else `choose from a, b, c`.
func Hint(word string, names []string) string {
	if name, ok := Nearest(word, names); ok {
		return fmt.Sprintf("did you mean %q?", name)
	}
	names = sorted(names)
	switch {
	case len(names) == 0:
		return "there are none to choose from"
	case len(names) > maxListed:
		return fmt.Sprintf("choose from %s and %d more", strings.Join(names[:maxListed], ", "), len(names)-maxListed)
	}
	return "choose from " + strings.Join(names, ", ")
}

// distance is the edit distance, but for two swapped neighbours, which are one
// slip of the fingers and not two.
func distance(a, b string) int {
	d := levenshtein.ComputeDistance(a, b)
	if d == 2 && len(a) == len(b) {
		for i := 1; i < len(a); i++ {
			if a[:i-1]+a[i:i+1]+a[i-1:i]+a[i+1:] == b {
				return 1
			}
		}
	}
	return d
}

func fold(s string) string { return strings.ReplaceAll(strings.ToLower(s), "_", "-") }

func sorted(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
