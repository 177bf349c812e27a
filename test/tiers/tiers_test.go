// Package tiers checks test/tiers.txt against the tests on real machines.
package tiers

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"coven/test/source"
)

// ownTarget matches the tests that have a target of their own in the Makefile.
var ownTarget = regexp.MustCompile(`^\./test/(vm|chaos) |^\./test/conformance TestConformance$`)

// clusterTests lists the tests behind the build tag "cluster", as "./PACKAGE NAME".
func clusterTests(t *testing.T) (tests []string) {
	t.Helper()
	files, err := source.Files(func(name string) bool { return strings.HasSuffix(name, "_test.go") })
	if err != nil {
		t.Fatal(err)
	}
	declaration := regexp.MustCompile(`(?m)^func (Test\w+)\(\w+ \*testing\.T\)`)
	for name, text := range files {
		if strings.HasPrefix(text, "//go:build cluster") {
			for _, match := range declaration.FindAllStringSubmatch(text, -1) {
				tests = append(tests, "./"+path.Dir(name)+" "+match[1])
			}
		}
	}
	return tests
}

// runs reports whether go test, given a package and flags, runs a test.
func runs(job []string, test string) bool {
	dir, name, _ := strings.Cut(test, " ")
	for flag, want := range map[string]bool{"-run": true, "-skip": false} {
		if i := slices.Index(job, flag); i >= 0 && regexp.MustCompile(job[i+1]).MatchString(name) != want {
			return false
		}
	}
	return dir == job[0]
}

// go test passes when its flags match no test, so a renamed test would drop out unseen.
func TestEveryClusterTestHasAJob(t *testing.T) {
	table, err := os.ReadFile(filepath.Join(source.Top(), "test", "tiers.txt"))
	if err != nil {
		t.Fatal(err)
	}
	tests := clusterTests(t)
	left := slices.DeleteFunc(slices.Clone(tests), ownTarget.MatchString)
	for line := range strings.Lines(string(table)) {
		words := strings.Fields(line)
		if len(words) == 0 || words[0] == "#" {
			continue
		}
		inJob := func(test string) bool { return runs(words[1:], test) }
		if !slices.Contains([]string{"test", "more", "long"}, words[0]) || !slices.ContainsFunc(tests, inJob) {
			t.Errorf("the job %q has no known tier, or runs no test", words)
		}
		left = slices.DeleteFunc(left, inJob)
	}
	for _, test := range left {
		t.Errorf("no job in test/tiers.txt runs %s", test)
	}
}
