package manual

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"coven/test/source"
)

func TestParse(t *testing.T) {
	got := parse("# Top\n\nSee [a\nb](a.md#b), `make\nup` and `[c](d)`.\n\n    one\n      two\n\n## Next\n\n```yaml\n# no heading\n\n    `deep`\n```\n")
	want := Page{
		Headings: []string{"Top", "Next"},
		Links:    []string{"a.md#b"},
		Blocks:   []Block{{"Top", "one\n  two\n"}, {"Next", "# no heading\n\n    `deep`\n"}},
		Spans:    []string{"make up", "[c](d)"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestCalls(t *testing.T) {
	got, err := Calls("coven", `N=2 bin/coven a 'b | c' \
    --d # Coven's
coven e [--f G] "$(coven h)" >file
echo coven i | sudo coven j; kubetest2-coven k`)
	want := [][]string{{"a", "b | c", "--d"}, {"e", "--f", "G", "$(coven h)"}, {"h"}, {"j"}}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Error(diff, err)
	}
}

func allPages(t *testing.T) map[string]Page {
	t.Helper()
	pages, err := Pages()
	if err != nil || len(pages["README.md"].Links) == 0 {
		t.Fatalf("cannot read the README: %v", err)
	}
	return pages
}

var punctuation = regexp.MustCompile(`[^\pL\pN _-]`)

// anchor is the one that GitHub gives a heading.
func anchor(heading string) string {
	return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
}

func TestLinksResolve(t *testing.T) {
	pages := allPages(t)
	for name, page := range pages {
		for _, target := range page.Links {
			if strings.Contains(target, "://") {
				continue
			}
			file, fragment, _ := strings.Cut(target, "#")
			if file == "" {
				file = path.Base(name)
			}
			file = path.Join(path.Dir(name), file)
			if _, err := os.Stat(filepath.Join(source.Top(), file)); err != nil {
				t.Errorf("%s links to %s, which does not exist", name, file)
			} else if fragment != "" && !slices.ContainsFunc(pages[file].Headings, func(h string) bool { return anchor(h) == fragment }) {
				t.Errorf("%s links to #%s, which is no heading of %s", name, fragment, file)
			}
		}
	}
}

func TestReadmeListsEveryPage(t *testing.T) {
	pages := allPages(t)
	for name := range pages {
		if path.Dir(name) == "docs" && !slices.Contains(pages["README.md"].Links, name) {
			t.Errorf("README.md has no link to %s", name)
		}
	}
}

func TestMakeTargetsExist(t *testing.T) {
	makefile, err := os.ReadFile(filepath.Join(source.Top(), "Makefile"))
	if err != nil {
		t.Fatal(err)
	}
	for name, page := range allPages(t) {
		code := strings.Join(page.Spans, "\n")
		for _, b := range page.Blocks {
			code += "\n" + b.Text
		}
		calls, err := Calls("make", code)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
		for _, word := range slices.Concat(calls...) {
			if !strings.Contains(word, "=") && !strings.HasPrefix(word, "-") && !strings.Contains(string(makefile), "\n"+word+":") {
				t.Errorf("%s names \"make %s\", which the Makefile lacks", name, word)
			}
		}
	}
}
