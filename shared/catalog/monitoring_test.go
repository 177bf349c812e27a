package catalog

import (
	"strings"
	"testing"
)

func TestParseMetricsReaders(t *testing.T) {
	for text, want := range map[string]string{
		"":                      "",
		" \n":                   "",
		"prometheus":            "prometheus",
		"b, a\r\nb\n":           "a b",
		strings.Repeat("a", 40): strings.Repeat("a", 40),
	} {
		if got, err := ParseMetricsReaders(text); err != nil || strings.Join(got, " ") != want {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
	for _, text := range []string{"true", "false", "Off", "none", "a no", "Prometheus", "-a", "a-", "../a", "system:admin", strings.Repeat("a", 41)} {
		if got, err := ParseMetricsReaders(text); err == nil || got != nil {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}
