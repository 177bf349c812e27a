package catalog_test

import (
	"fmt"
	"strings"
	"testing"

	"coven/shared/catalog"
)

func TestNoObjectInBracesIsDropped(t *testing.T) {
	const (
		asJSON = "{\n\t\"apiVersion\": \"v1\", \"kind\": \"Secret\", \"metadata\": {\"name\": %q}\n}\n"
		asYAML = "{apiVersion: v1, kind: Secret, metadata: {name: %s}}\n"
	)
	for text, want := range map[string]string{
		fmt.Sprintf(asJSON+asJSON, "a", "b"):              "[Secret a at 1 Secret b at 4] <nil>",
		fmt.Sprintf(asYAML+"# a\n---\n"+asJSON, "a", "b"): "[Secret a at 1 Secret b at 4] <nil>",
		fmt.Sprintf("# a\n"+asYAML+asYAML, "a", "b"):      "line 2: more follows the object's closing brace",
		fmt.Sprintf(asJSON, "a") + asJSON[:10]:            "it is not valid YAML",
	} {
		manifests, err := catalog.ParseManifests(text)
		var objects []string
		for _, m := range manifests {
			objects = append(objects, fmt.Sprint(m.ID, " at ", m.Line))
		}
		if got := fmt.Sprint(objects, err); !strings.Contains(got, want) {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
}
