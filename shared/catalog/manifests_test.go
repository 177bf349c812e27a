package catalog

import (
	"strings"
	"testing"
)

const oneObject = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n"

func TestManifestsKeepTheirLines(t *testing.T) {
	got, err := ParseManifests("\ufeff# head\n---\n" + oneObject + "...\n--- # nothing\n---\r\n\n" +
		"apiVersion: v1\nkind: List\nitems: [{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: b}}]\n" +
		"--- {apiVersion: x.test/v1, kind: Secret, metadata: {name: a}}\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  f: |\n    ---\n    x")
	if err != nil || len(got) != 4 {
		t.Fatalf("got %v, %v", got, err)
	}
	for i, line := range []int{3, 10, 13, 15} {
		if got[i].Line != line {
			t.Errorf("%s is at line %d, want %d", got[i].JSON, got[i].Line, line)
		}
	}
	if !strings.Contains(string(got[3].JSON), `"---\nx\n"`) {
		t.Errorf("the block of text became %s", got[3].JSON)
	}
	for _, empty := range []string{"", "---", "...", "# none"} {
		if got, err := ParseManifests(empty); err != nil || got != nil {
			t.Errorf("%q gives %v, %v", empty, got, err)
		}
	}
}

func TestBadManifestsNameTheLineAndNoValue(t *testing.T) {
	for text, want := range map[string]string{
		"a: b\nc: SECRET: d":                            "line 6: it is not valid YAML",
		"a: SECRET\na: SECRET":                          "line 6: a key is given twice",
		"a: *SECRET":                                    "line 5: it is not valid YAML",
		"SECRET":                                        "line 5: it is not a Kubernetes object",
		"{kind: Secret, data: SECRET}":                  "line 5: apiVersion is missing",
		"{apiVersion: v1, Kind: Secret}":                "line 5: kind is missing",
		"{apiVersion: v1, kind: Secret}":                "line 5: the Secret has no valid metadata.name",
		"{apiVersion: v1, kind: List, items: [SECRET]}": "line 5: item 1: it is not",
		"{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: SECRET}}":  "line 5: the namespace of Secret a",
		"{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: default}}": "line 5: Secret a is at line 1 too",
	} {
		_, err := ParseManifests(oneObject + "---\n" + text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}
