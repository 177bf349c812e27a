package node

import (
	"strings"
	"testing"

	"coven/shared/payload"
)

func TestNamesThatPodsCannotUseAreRefused(t *testing.T) {
	for names, refusal := range map[string]string{
		"example.com/app:v1 example.com/import-tool:v2": "",
		payload.Repository + "-fork/app:v1":             "",
		"":                                              "names no image",
		"App:1":                                         "is not an image's name",
		"import-2026-01-02:v1":                          "a tag but no name",
		"example.com/app:v1 " + payload.PauseImage: "which is the payload's",
	} {
		if _, err := usableNames(strings.Fields(names)); (err != nil) != (refusal != "") || err != nil && !strings.Contains(err.Error(), refusal) {
			t.Errorf("%q gives %v, want %q", names, err, refusal)
		}
	}
}
