package manual

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"coven/test/source"
)

var declaredCode = regexp.MustCompile(`Code += "([^"]+)"`)

func TestEveryConditionsCodeIsInTheManual(t *testing.T) {
	files, err := source.Files(func(name string) bool { return path.Ext(name) == ".go" && !strings.HasSuffix(name, "_test.go") })
	if err != nil {
		t.Fatal(err)
	}
	pages := allPages(t)
	listed, declared := slices.Concat(pages["docs/health.md"].Spans, pages["docs/etcd.md"].Spans), 0
	for name, text := range files {
		for _, match := range declaredCode.FindAllStringSubmatch(text, -1) {
			if declared++; !slices.Contains(listed, match[1]) {
				t.Errorf("%s declares the code %s, which docs/health.md lacks", name, match[1])
			}
		}
	}
	if declared == 0 {
		t.Error("no code was found")
	}
}
